from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import analysis_flags, list_flag, optional_resamples_flag, value_flag
from fastrel.cli.values import assignments, counts, split_list, word_or_count


def _number_or_none(text: str) -> float | None:
    try:
        return None if text.casefold() in ("", "none") else float(text)
    except ValueError:
        raise click.BadParameter(f"expected a number or none, not {text!r}") from None


def _limits(text: str) -> list[float | None]:
    return list(map(_number_or_none, split_list(text)))


def _correct(text: str) -> Any:
    return assignments((text,)) if "=" in text else text


@click.command()
@click.argument("file")
@click.option("--person", metavar="COLUMN", help="Who did the trial; 'file' for one file per participant.")
@click.option("--value", metavar="COLUMN", help="What is scored, such as the response time.")
@list_flag("--contrast", "Score A minus B. Repeat for a double difference.", "COLUMN=A,B", assignments)
@value_flag(
    "--correct", "COLUMN[=LABEL]", _correct, "Drop incorrect trials. Without --value, score accuracy."
)
@click.option("--stat", metavar="mean|median|dscore", help="[default: mean]")
@list_flag(
    "--split",
    "random (the default), exact, odd-even, first-second, by-1, by-2, ..., by-stimulus, by-trial, "
    "by-trial-number, equivalence, master-plan, or a column. Several give a table; by-2/3 makes thirds.",
    "SPLITS",
)
@list_flag("--parts", "Parts in each split.  [default: 2]", "COUNTS", counts)
@value_flag("--n-splits", "COUNT", word_or_count, "Random splits.  [default: 5000]")
@list_flag("--order", "The order of presentation.  [default: the file's]")
@list_flag("--stratify", "Balance the parts over these columns.")
@list_flag("--stimulus", "The stimulus, for the splits that need one.")
@click.option("--slope", metavar="COLUMN", help="Score the slope over these numbered blocks.")
@list_flag("--blocks", "A D-score's blocks.")
@value_flag("--limits", "LOW,HIGH", _limits, "Keep these values; either may be none.")
@click.option("--trim-sd", type=float, help="Keep values within this many SDs of the person's mean.")
@click.option("--min-valid", type=float, help="The share of valid trials a person needs; Green's is 0.5.")
@list_flag("--exclude", "People to leave out.", "PEOPLE")
@value_flag(
    "--error-penalty",
    "MS",
    word_or_count,
    "Added to a D-score's errors; none keeps their times.  [default: 600]",
)
@click.option(
    "--exclude-fast/--no-exclude-fast",
    default=None,
    help="Leave people with over 10% of trials under 300 ms out of a D-score.  [default: yes]",
)
@click.option("--target", type=float, help="The reliability to project the trials for.  [default: 0.8]")
@click.option(
    "--method", help="adjusted-jackknife (the default), jackknife, studentized, bca, bc, percentile or basic."
)
@optional_resamples_flag
@analysis_flags
def task(file: str, **options: Any) -> None:
    """Reliability of a score computed from trials."""
    run("task", file, **options)
