from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import item_flags, split_list


def _parts(_context: click.Context, _flag: click.Parameter, texts: tuple[str, ...]) -> Any:
    if len(texts) == 1:
        return int(texts[0]) if texts[0].isdecimal() else texts[0]
    return [split_list(text) for text in texts] or None


@click.command()
@click.argument("file")
@click.option(
    "--method",
    help="adjusted-jackknife (the default), jackknife, studentized, bca, bc, percentile, basic or feldt.",
)
@click.option(
    "--parts",
    multiple=True,
    callback=_parts,
    help="Generalized alpha: odd-even, first-second, a number of parts, or one flag of items for each part.",
)
@click.option("--covariance", is_flag=True, help="FILE is a covariance matrix.")
@click.option("--n-people", type=int, help="The sample size behind a covariance matrix.")
@item_flags
def alpha(file: str, **options: Any) -> None:
    """Coefficient alpha and its interval."""
    run("alpha", file, **options)
