from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import item_flags


@click.command()
@click.argument("file")
@item_flags
def compare(file: str, **options: Any) -> None:
    """The difference between two alphas."""
    run("compare_alphas", file, **options)
