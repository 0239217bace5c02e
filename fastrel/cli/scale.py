from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import item_flags


@click.command()
@click.argument("file")
@item_flags
def scale(file: str, **options: Any) -> None:
    """Omega, Guttman's lambdas and the item table."""
    run("scale", file, **options)
