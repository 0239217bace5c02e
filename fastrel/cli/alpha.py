from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import covariance_size_flag, item_analysis_flags, list_flag, optional_resamples_flag
from fastrel.cli.values import rule_or_parts


@click.command()
@click.argument("file")
@click.option(
    "--method",
    help="adjusted-jackknife (the default), jackknife, studentized, bca, bc, percentile, basic or feldt.",
)
@list_flag(
    "--parts",
    "Generalized alpha: odd-even, first-second, a number of parts, or one flag of items for each part.",
    "PARTS",
    rule_or_parts,
)
@click.option("--covariance", is_flag=True, help="FILE is a covariance matrix.")
@covariance_size_flag
@optional_resamples_flag
@item_analysis_flags
def alpha(file: str, **options: Any) -> None:
    """Coefficient alpha and its interval."""
    run("alpha", file, **options)
