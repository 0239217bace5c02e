from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import item_analysis_flags, optional_resamples_flag


@click.command()
@click.argument("file")
@click.option("--method", help="adjusted-jackknife (the default), jackknife, bca, bc, percentile or basic.")
@click.option("--ordinal", is_flag=True, help="Add ordinal alpha and omega, from polychoric correlations.")
@click.option("--target", type=float, help="Add the number of items that an alpha this high would need.")
@click.option("--items-csv", "items_path", metavar="FILE", help="Write the item table.")
@optional_resamples_flag
@item_analysis_flags
def scale(file: str, **options: Any) -> None:
    """Omega, Guttman's lambdas and the item table."""
    run("scale", file, **options)
