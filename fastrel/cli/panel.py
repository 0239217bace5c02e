from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import assignments, comma_list, item_flags, split_list, word_or_count


def _waves(context: click.Context, flag: click.Parameter, texts: tuple[str, ...]) -> Any:
    return (assignments if texts and all("=" in text for text in texts) else comma_list)(context, flag, texts)


def _split(context: click.Context, flag: click.Parameter, texts: tuple[str, ...]) -> Any:
    if len(texts) == 1:
        return word_or_count(context, flag, texts[0])
    return [split_list(text) for text in texts] or None


@click.command()
@click.argument("file")
@click.option("--person", metavar="COLUMN", help="Who each row is.")
@click.option("--wave", metavar="COLUMN", help="When each row is. Leave it out for a wide file.")
@click.option(
    "--waves",
    metavar="WAVES",
    multiple=True,
    callback=_waves,
    help="The waves in order. For a wide file, what marks their columns, or WAVE=COLUMNS once for each.",
)
@click.option(
    "--split",
    multiple=True,
    callback=_split,
    help="all (the default), odd-even, first-second, a number of random splits, or one flag for each half.",
)
@click.option("--method", help="percentile (the default), bca, bc, basic, jackknife or normal.")
@click.option("--min-answered", type=float, help="The share of the items that a wave needs.  [default: 0.5]")
@click.option(
    "--checks", is_flag=True, help="Test for errors that covary between waves, and unequal loadings."
)
@click.option("--covariance", is_flag=True, help="FILE is the covariance matrix of the waves' totals.")
@click.option("--n-people", type=int, help="The sample size behind a covariance matrix.")
@item_flags
def panel(file: str, **options: Any) -> None:
    """Reliability per wave under seven models."""
    run("panel", file, **options)
