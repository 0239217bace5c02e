from typing import Any

import click

from fastrel.cli.run import run
from fastrel.cli.shared import item_analysis_flags, list_flag


@click.command()
@click.argument("file")
@click.argument("other_file", required=False)
@list_flag("--other-items", "A second set of items, to compare with --items on the same people.")
@item_analysis_flags
def compare(file: str, other_file: str | None, **options: Any) -> None:
    """The difference between two alphas.

    They come from two files, two groups (--by), two sets of items (--items and --other-items), or a --key
    with two scales.
    """
    run("compare_alphas", file, other_file, **options)
