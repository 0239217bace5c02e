"""Every rule on a table, in the order in which they apply.

A rule is a function from a `Table` to its findings. It only looks: it changes nothing and raises nothing. It
applies to every analysis, unless the analysis's `Layout.skips` says why not. A guess earns a place here if
one sentence describes it, and it stays quiet on 95% of clean samples.
"""

from collections.abc import Callable, Iterable

from fastrel._messages import InputError, Note
from fastrel._rules import answers, codes_in_table, columns, copies, foot, layouts, raters, repeats
from fastrel._table.table import Finding, Table

Rule = Callable[[Table], Iterable[Finding]]

# The cells as they were read.
AS_READ: list[Rule] = [
    foot.labelled_totals,
]
# The same, once they are in the layout that the user says they have.
LAYOUT: list[Rule] = [
    layouts.covariance_matrix,
    layouts.cross_table,
    layouts.people_in_columns,
    layouts.frequency_column,
    layouts.long_table,
]
# The columns that are about to be read as values.
CANDIDATES: list[Rule] = [
    columns.id_columns,
    columns.fixed_columns,
    columns.counting_columns,
    columns.columns_without_options,
    layouts.json_answers,
    columns.too_few_columns,
]
# The rows, once their values are read.
NOT_PEOPLE: list[Rule] = [
    columns.too_few_columns,
    foot.summary_rows,
    foot.key_row,
    repeats.blank_twins,
]
PEOPLE: list[Rule] = [
    repeats.repeated_labels,
    repeats.repeated_people,
    repeats.blended_levels,
    copies.copied_rows,
    copies.copied_people,
    repeats.shared_ids,
]
# The values of each scale, before any is reversed.
ANSWERS: list[Rule] = [
    columns.row_numbers,
    columns.empty_columns,
    columns.too_few_columns,
    answers.vast_values,
    answers.unchosen_options,
    raters.tallies,
    raters.several_traits,
    raters.verdict_column,
    columns.unlike_columns,
    codes_in_table.missing_codes,
    codes_in_table.doubtful_ends,
    answers.option_numbers,
    answers.wild_answers,
    answers.unused_levels,
    answers.outside_range,
    columns.derived_columns,
]


def checked(rules: list[Rule], table: Table) -> Table:
    """The table with the rules' notes, and without what they leave out. Raises the first refusal."""
    for rule in rules:
        for finding in () if rule.__name__ in table.layout.skips else list(rule(table)):
            if isinstance(finding, InputError):
                raise finding
            if isinstance(finding, Note):
                table = table.noting(finding)
                continue
            dropped = set(finding.columns)
            table = table.with_columns([name for name in table.names if name not in dropped])
            table = table.only(None if finding.rows is None else ~finding.rows).noting(finding.note)
    return table
