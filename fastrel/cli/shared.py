"""The flags that commands share. Each has the name, and gives the value, of its Python option."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from fastrel.cli.values import assignments, comma_list, list_or_assignments, number_pair, parsed_by

Command = TypeVar("Command", bound=Callable[..., Any])


def value_flag(
    name: str, metavar: str, parse: Callable[[str], Any], help: str
) -> Callable[[Command], Command]:
    return click.option(name, metavar=metavar, callback=parsed_by(parse), help=help)


def list_flag(
    name: str, help: str, metavar: str = "COLUMNS", parse: Callable[[Any], Any] = comma_list
) -> Callable[[Command], Command]:
    """A flag that may be repeated."""
    return click.option(name, metavar=metavar, multiple=True, callback=parsed_by(parse), help=help)


def flags(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def resamples_flag(default: str = "2000") -> Callable[[Command], Command]:
    return click.option(
        "--n-resamples", type=int, help=f"Bootstrap resamples; 0 for none.  [default: {default}]"
    )


def missing_flag(default: str = "pairwise") -> Callable[[Command], Command]:
    return click.option("--missing", metavar=f"{default}|listwise", help=f"[default: {default}]")


# The default intervals of alpha, scale and task draw no resamples.
optional_resamples_flag = resamples_flag("2000 for a bootstrap --method, else 0")
covariance_size_flag = click.option(
    "--n-people", type=int, help="The sample size behind a covariance matrix."
)
item_flags = flags(
    list_flag("--items", "Names, globs (Q1_*) or ranges (A1:A5).  [default: all item columns]"),
    list_flag("--reverse", "Reverse-worded items."),
    click.option("--key", metavar="FILE", help="Several scales with their reversals."),
    value_flag("--scale-range", "LOW,HIGH", number_pair, "The lowest and highest possible answer."),
)
table_flags = flags(
    list_flag("--where", "Keep only these rows.", "COLUMN=VALUES", assignments),
    list_flag("--by", "One result for each group."),
    list_flag(
        "--na",
        "Extra codes for a missing answer; '' says there are none.",
        "[ITEMS=]CODES",
        list_or_assignments,
    ),
    list_flag(
        "--levels",
        "Answer labels, lowest first. Repeat with ITEMS= for several sets.",
        "[ITEMS=]LABELS",
        list_or_assignments,
    ),
    click.option("--sheet", help="The sheet of a workbook."),
)
design_flags = flags(
    click.option("--weights", metavar="COLUMN", help="Survey weights."),
    click.option("--strata", metavar="COLUMN", help="Survey strata."),
    click.option("--cluster", metavar="COLUMN", help="Clusters (primary sampling units)."),
)
device_flag = click.option("--device", metavar="auto|cpu|gpu", help="[default: auto]")
run_flags = flags(
    click.option("--confidence-level", type=float, help="[default: 0.95]"),
    click.option("--seed", "rng", type=int, help="[default: 0]"),
    click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler to run on."),
    click.option("--memory-mb", type=float, help="Working memory for each tile."),
    click.option("--progress/--no-progress", default=None, help="[default: on a terminal]"),
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    click.option("--csv", "csv_path", metavar="FILE", help="Write the tidy table."),
    click.option("--plot", "plot_path", metavar="FILE", help="Write the figure (.png, .pdf or .svg)."),
    click.option("--report", "report_path", metavar="FILE", help="Write a self-contained HTML report."),
)
analysis_flags = flags(table_flags, design_flags, device_flag, run_flags)
item_analysis_flags = flags(item_flags, missing_flag(), analysis_flags)
