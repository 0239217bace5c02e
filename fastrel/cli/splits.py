from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import item_flags


@click.command()
@click.argument("file")
@item_flags
def splits(file: str, **options: Any) -> None:
    """Every split-half, in every bootstrap resample."""
    run("split_halves", file, **options)
