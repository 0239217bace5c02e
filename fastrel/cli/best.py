from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import item_flags


@click.command()
@click.argument("file")
@item_flags
def best(file: str, **options: Any) -> None:
    """The best and worst split, and how much picking the best overstates."""
    run("best_split", file, **options)
