from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import item_flags


@click.command()
@click.argument("file")
@item_flags
def study(file: str, **options: Any) -> None:
    """Bias and coverage of estimators on simulated data."""
    run("study", file, **options)
