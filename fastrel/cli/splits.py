from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import (
    device_flag,
    flags,
    item_analysis_flags,
    list_flag,
    resamples_flag,
    run_flags,
    value_flag,
)
from fastrel.cli.values import Texts, split_list, word_or_count

_DEMO_PEOPLE, _DEMO_ITEMS = 1000, 20


def _own_splits(texts: Texts) -> list[str | list[str]]:
    return [text if text in ("odd-even", "first-second") else split_list(text) for text in texts]


_split_flags = flags(
    value_flag("--n-splits", "auto|all|COUNT", word_or_count, "[default: auto]"),
    click.option("--coefficient", help="alpha (the default), spearman-brown or angoff-feldt."),
    resamples_flag(),
)


@click.command()
@click.argument("file")
@_split_flags
@list_flag(
    "--splits", "One half of your own split, odd-even or first-second. Repeat for more.", "ITEMS", _own_splits
)
@click.option("--keep-splits", is_flag=True, help="Put each split's coefficient and interval in the JSON.")
@item_analysis_flags
def splits(file: str, **options: Any) -> None:
    """Every split-half, in every bootstrap resample."""
    run("split_halves", file, **options)


@click.command()
@_split_flags
@device_flag
@run_flags
def demo(**options: Any) -> None:
    """The splits command on built-in simulated data."""
    from fastrel import simulate

    simulated = simulate.items(_DEMO_PEOPLE, _DEMO_ITEMS, "facets", responses="likert", missing=0.01)
    click.echo(
        f"Simulated data, not real people: five-point items "
        f"with a true reliability of {simulated.reliability:.3f}.\n",
        err=options["as_json"],
    )
    run("split_halves", simulated.data, **options)
