from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import (
    analysis_flags,
    covariance_size_flag,
    item_flags,
    list_flag,
    missing_flag,
    resamples_flag,
)
from fastrel.cli.values import list_or_assignments, rule_or_parts


@click.command()
@click.argument("file")
@click.option("--person", metavar="COLUMN", help="Who each row is.")
@click.option("--wave", metavar="COLUMN", help="When each row is. Leave it out for a wide file.")
@list_flag(
    "--waves",
    "The waves in order. For a wide file, what marks their columns, or WAVE=COLUMNS once for each.",
    "WAVES",
    list_or_assignments,
)
@list_flag(
    "--split",
    "all (the default), odd-even, first-second, a number of random splits, or one flag for each half.",
    "SPLIT",
    rule_or_parts,
)
@click.option("--method", help="percentile (the default), bca, bc, basic, jackknife or normal.")
@click.option("--min-answered", type=float, help="The share of the items that a wave needs.  [default: 0.5]")
@click.option(
    "--checks", is_flag=True, help="Test for errors that covary between waves, and unequal loadings."
)
@click.option("--covariance", is_flag=True, help="FILE is the covariance matrix of the waves' totals.")
@covariance_size_flag
@resamples_flag()
@item_flags
@missing_flag("fiml")
@analysis_flags
def panel(file: str, **options: Any) -> None:
    """Reliability per wave under seven models."""
    run("panel", file, **options)
