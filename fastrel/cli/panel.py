from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import item_flags


@click.command()
@click.argument("file")
@item_flags
def panel(file: str, **options: Any) -> None:
    """Reliability per wave under seven models."""
    run("panel", file, **options)
