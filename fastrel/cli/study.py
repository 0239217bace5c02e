from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import assignments, item_flags, list_flag, word_or_count


@click.command()
@click.argument("file", required=False)
@list_flag(
    "--model",
    "parallel, tau-equivalent, congeneric (the default), facets, correlated-errors, specific-factors, "
    "covariance, or a task or panel model.",
    "NAMES",
)
@list_flag("--n-people", "[default: 50,200]", "COUNTS")
@list_flag("--n-items", "[default: 10]", "COUNTS")
@list_flag("--responses", "normal (the default), likert, skewed or binary.", "KINDS")
@click.option(
    "--vary",
    metavar="SETTING=VALUES",
    multiple=True,
    callback=assignments,
    help="A model's setting, such as missing=0,0.2 or covariance=FILE.",
)
@list_flag(
    "--estimators",
    "alpha, odd-even, random, best-of-K, max, corrected, or an interval method.  [default: all]",
    "NAMES",
)
@click.option("--n-samples", type=int, help="Samples for each design.  [default: 1000]")
@item_flags
@click.pass_context
def study(context: click.Context, /, file: str | None, **options: Any) -> None:
    """Bias and coverage of estimators, on simulated data or on samples of FILE's rows.

    Every combination of the values given is run. Here --n-resamples is 1000 by default.
    """

    def numbers(texts: list[str] | None) -> list[Any] | None:
        return texts and [word_or_count(context, study.params[0], text) for text in texts]

    options["n_people"], options["n_items"] = numbers(options["n_people"]), numbers(options["n_items"])
    options["vary"] = options["vary"] and {name: numbers(texts) for name, texts in options["vary"].items()}
    run("study", file, **options)
