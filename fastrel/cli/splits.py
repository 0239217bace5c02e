from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import flags, item_flags, run_flags, split_list, word_or_count

_DEMO_PEOPLE, _DEMO_ITEMS = 1000, 20


def _own_splits(_context: click.Context, _flag: click.Parameter, texts: tuple[str, ...]) -> Any:
    return [text if text in ("odd-even", "first-second") else split_list(text) for text in texts] or None


_split_flags = flags(
    click.option("--n-splits", metavar="auto|all|COUNT", callback=word_or_count, help="[default: auto]"),
    click.option("--coefficient", help="alpha (the default), spearman-brown or angoff-feldt."),
)


@click.command()
@click.argument("file")
@_split_flags
@click.option(
    "--splits",
    metavar="ITEMS",
    multiple=True,
    callback=_own_splits,
    help="One half of your own split, odd-even or first-second. Repeat for more.",
)
@click.option("--keep-splits", is_flag=True, help="Put each split's coefficient and interval in the JSON.")
@item_flags
def splits(file: str, **options: Any) -> None:
    """Every split-half, in every bootstrap resample."""
    run("split_halves", file, **options)


@click.command()
@_split_flags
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
