"""The flags that commands share. Each has the name, and gives the value, of its Python option."""

import csv
from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def split_list(text: str) -> list[str]:
    """Comma-separated, with double quotes around an entry that holds a comma."""
    return [entry.strip() for entry in next(csv.reader([text], skipinitialspace=True), [])]


def comma_list(_context: click.Context, _flag: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
    return [entry for text in texts for entry in split_list(text)] if texts else None


def assignments(
    _context: click.Context, _flag: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[str]] | None:
    """Repeated COLUMN=A,B flags."""
    assigned: dict[str, list[str]] = {}
    for text in texts:
        column, equals, values = text.partition("=")
        if not equals:
            raise click.BadParameter(f"expected COLUMN=VALUE, not {text!r}")
        assigned.setdefault(column.strip(), []).extend(split_list(values))
    return assigned or None


def number_pair(
    _context: click.Context, _flag: click.Parameter, text: str | None
) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter(f"expected two numbers such as 1,5, not {text!r}") from None
    return low, high


def word_or_count(_context: click.Context, _flag: click.Parameter, text: str | None) -> str | float | None:
    """For options such as `--n-splits`, which take `all` or `5000` or `1e6`."""
    try:
        return None if text is None else int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text


def _levels(context: click.Context, flag: click.Parameter, texts: tuple[str, ...]) -> Any:
    per_column = texts and all("=" in text.split(",")[0] for text in texts)
    return (assignments if per_column else comma_list)(context, flag, texts)


def list_flag(name: str, help: str, metavar: str = "COLUMNS") -> Callable[[Command], Command]:
    return click.option(name, metavar=metavar, multiple=True, callback=comma_list, help=help)


def flags(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


output_flags = flags(
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    click.option("--csv", "csv_path", metavar="FILE", help="Write the tidy table."),
    click.option("--plot", "plot_path", metavar="FILE", help="Write the figure (.png, .pdf or .svg)."),
    click.option("--report", "report_path", metavar="FILE", help="Write a self-contained HTML report."),
)
run_flags = flags(
    click.option("--confidence-level", type=float, help="[default: 0.95]"),
    click.option("--n-resamples", type=int, help="Bootstrap resamples; 0 for none.  [default: 2000]"),
    click.option("--seed", "rng", type=int, help="[default: 0]"),
    click.option("--device", metavar="auto|cpu|gpu", help="[default: auto]"),
    click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler to run on."),
    click.option("--memory-mb", type=float, help="Working memory for each tile."),
    click.option("--progress/--no-progress", default=None, help="[default: on a terminal]"),
    output_flags,
)
data_flags = flags(
    click.option(
        "--where", metavar="COLUMN=VALUES", multiple=True, callback=assignments, help="Keep only these rows."
    ),
    list_flag("--by", "One result for each group."),
    list_flag("--na", "Extra codes for a missing answer; '' says there are none.", "CODES"),
    click.option(
        "--levels",
        metavar="[ITEMS=]LABELS",
        multiple=True,
        callback=_levels,
        help="Answer labels, lowest first. Repeat with ITEMS= for several sets.",
    ),
    click.option("--sheet", help="The sheet of a workbook."),
    click.option("--weights", metavar="COLUMN", help="Survey weights."),
    click.option("--strata", metavar="COLUMN", help="Survey strata."),
    click.option("--cluster", metavar="COLUMN", help="Clusters (primary sampling units)."),
    run_flags,
)
item_flags = flags(
    list_flag("--items", "Names, globs (Q1_*) or ranges (A1:A5).  [default: all item columns]"),
    list_flag("--reverse", "Reverse-worded items."),
    click.option("--key", metavar="FILE", help="Several scales with their reversals."),
    click.option(
        "--scale-range", metavar="LOW,HIGH", callback=number_pair, help="The answer range used to reverse."
    ),
    click.option("--missing", metavar="RULE", help="pairwise (fiml for a panel) or listwise."),
    data_flags,
)
