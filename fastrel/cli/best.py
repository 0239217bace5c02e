from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import item_flags, word_or_count


@click.command()
@click.argument("file")
@click.option(
    "--max-nodes",
    metavar="COUNT",
    callback=word_or_count,
    help="Partial splits that a proof may visit.  [default: 1e8; 1e7 past 100 items]",
)
@item_flags
def best(file: str, **options: Any) -> None:
    """The best and worst split, and how much picking the best overstates."""
    run("best_split", file, **options)
