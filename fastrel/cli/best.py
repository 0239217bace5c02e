from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import item_analysis_flags, resamples_flag, value_flag
from fastrel.cli.values import word_or_count


@click.command()
@click.argument("file")
@value_flag(
    "--max-nodes",
    "COUNT",
    word_or_count,
    "Partial splits that a proof may visit.  [default: 1e8; 1e7 past 100 items]",
)
@resamples_flag("2000; 200 for large data")
@item_analysis_flags
def best(file: str, **options: Any) -> None:
    """The best and worst split, and how much picking the best overstates."""
    run("best_split", file, **options)
