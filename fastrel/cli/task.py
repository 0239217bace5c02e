from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import item_flags


@click.command()
@click.argument("file")
@item_flags
def task(file: str, **options: Any) -> None:
    """Reliability of a score computed from trials."""
    run("task", file, **options)
