"""Every rule on a table, in the order in which they apply: a cause before its symptoms.

A rule is a function from a `Table` to its findings. It only looks: it changes nothing and raises nothing. It
applies to every analysis, unless the analysis's `Layout.skips` says why not. A guess earns a place here if
one sentence describes it, and it stays quiet on 95% of clean samples.
"""

from collections.abc import Callable, Iterable

from fastrel._messages import InputError, Note, WayOn
from fastrel._rules import (
    answers,
    codes_in_table,
    columns,
    copies,
    foot,
    layouts,
    raters,
    repeats,
    wild_scores,
)
from fastrel._table.table import Drop, Finding, Table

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
    answers.option_numbers,
    codes_in_table.doubtful_ends,
    wild_scores.wild_answers,
    answers.unused_levels,
    answers.outside_range,
    columns.derived_columns,
]


def checked(rules: list[Rule], table: Table) -> Table:
    """The table with the rules' notes, and without what they leave out. Raises the first refusal.

    Advice on options that this analysis lacks is left off.
    """

    def open_to_it(ways_on: Iterable[WayOn]) -> list[WayOn]:
        return [way for way in ways_on if way.options.keys() <= table.options.declared.keys()]

    for rule in rules:
        for found in () if rule.__name__ in table.layout.skips else list(rule(table)):
            if isinstance(found, InputError):
                raise InputError(found.finding, *open_to_it(found.ways_on))
            if isinstance(found, Drop):
                dropped = set(found.columns)
                table = table.with_columns([name for name in table.names if name not in dropped])
                table, found = table.only(None if found.rows is None else ~found.rows), found.note
            table = table.noting(
                Note(found.code, found.finding, *open_to_it(found.ways_on), serious=found.serious)
            )
    return table
