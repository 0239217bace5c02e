"""The command line: parse, call, print. Analyses are imported only when their command runs."""

import click

from fastrel._version import __version__
from fastrel.cli import alpha, best, compare, panel, scale, splits, study, task


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="fastrel")
def main() -> None:
    """How reliable a score is, and how sure that answer is."""


for _command in (
    alpha.alpha,
    splits.splits,
    splits.demo,
    best.best,
    scale.scale,
    compare.compare,
    task.task,
    panel.panel,
    study.study,
):
    main.add_command(_command)
