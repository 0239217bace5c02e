from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import item_flags, list_flag, missing_flag, resamples_flag, run_flags, table_flags
from fastrel.cli.values import Texts, assignments, counts, word_or_count


def _settings(texts: Texts) -> dict[str, list[str | float]]:
    return {name: list(map(word_or_count, values)) for name, values in assignments(texts).items()}


@click.command()
@click.argument("file", required=False)
@list_flag(
    "--model",
    "parallel, tau-equivalent, congeneric (the default), facets, correlated-errors, specific-factors, "
    "covariance, or a task or panel model.",
    "NAMES",
)
@list_flag("--n-people", "[default: 50,200]", "COUNTS", counts)
@list_flag("--n-items", "[default: 10]", "COUNTS", counts)
@list_flag("--responses", "normal (the default), likert, skewed or binary.", "KINDS")
@list_flag(
    "--vary", "A model's setting, such as missing=0,0.2 or covariance=FILE.", "SETTING=VALUES", _settings
)
@list_flag(
    "--estimators",
    "alpha, odd-even, random, best-of-K, max, corrected, or an interval method.  [default: all]",
    "NAMES",
)
@click.option("--n-samples", type=int, help="Samples for each design.  [default: 1000]")
@resamples_flag("1000")
@item_flags
@missing_flag()
@table_flags
@run_flags
def study(file: str | None, **options: Any) -> None:
    """Bias and coverage of estimators, on simulated data or on samples of FILE's rows.

    Every combination of the values given is run. The flags from --items to --sheet are for reading FILE.
    """
    matrices = (options["vary"] or {}).get("covariance", [])
    run("study", file, other_inputs=matrices, **options)
