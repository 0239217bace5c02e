"""Every fault of a table, in every analysis, as a DataFrame and as a file.

An analysis must give the clean figure, or else refuse or warn with a way on that leads to it.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from support import note_codes, notes_text, warnings_of

import fastrel as fr

N = 60


def scores(n_columns, seed=0):
    rng = np.random.default_rng(seed)
    return (50 + 6 * rng.normal(size=(N, 1)) + 5 * rng.normal(size=(N, n_columns))).round()


def wide(names):
    return pd.DataFrame(scores(len(names)), columns=names).assign(id=[f"p{at}" for at in range(N)])


def long(role, n_each, names):
    index = pd.MultiIndex.from_product(
        [[f"p{at}" for at in range(N)], range(1, n_each + 1)], names=["id", role]
    )
    values = scores(n_each * len(names)).reshape(N * n_each, -1)
    values += np.random.default_rng(1).normal(0, 4, (len(values), 1)).round()
    return pd.DataFrame(values, index, names).reset_index()


@dataclass
class Analysis:
    call: str
    data: pd.DataFrame
    options: dict = field(default_factory=dict)

    @property
    def columns(self):
        return [name for name in self.data if self.data[name].dtype.kind == "f"]

    @property
    def is_wide(self):
        return len(self.data) == N

    @cached_property
    def clean(self):
        return self.run(self.data)

    def run(self, data, **more):
        result = getattr(fr, self.call)(data, **self.options | more)
        return result if self.call != "score" else Scored(result["score"].mean(), result.attrs["notes"])


class Scored(NamedTuple):
    estimate: float
    notes: list


ITEMS = ["q1", "q2", "q3", "q4"]
FEW = {"n_resamples": 100}
BY_WAVE = {"person": "id", "wave": "wave"}
ANALYSES = {
    "alpha": Analysis("alpha", wide(ITEMS)),
    "scale": Analysis("scale", wide(ITEMS)),
    "split_halves": Analysis("split_halves", wide(ITEMS), FEW),
    "best_split": Analysis("best_split", wide(ITEMS), FEW),
    "decisions": Analysis("decisions", wide(ITEMS), {"cuts": 200}),
    "score": Analysis("score", wide(ITEMS)),
    "icc": Analysis("icc", wide(ITEMS)),
    "agreement": Analysis("agreement", wide(ITEMS), {"distance": "interval"}),
    "retest": Analysis("retest", wide([f"{item}_t{wave}" for wave in (1, 2) for item in ITEMS])),
    "panel": Analysis("panel", wide([f"{item}_t{wave}" for wave in (1, 2, 3) for item in ITEMS]), FEW),
    "long alpha": Analysis("alpha", long("item", 4, ["x"]), {"person": "id", "item": "item", "value": "x"}),
    "long icc": Analysis("icc", long("rater", 4, ["x"]), {"person": "id", "rater": "rater", "value": "x"}),
    "generalizability": Analysis(
        "generalizability", long("rater", 4, ["x"]), {"person": "id", "facets": "rater", "value": "x"}
    ),
    "long retest": Analysis("retest", long("wave", 2, ITEMS), BY_WAVE),
    "long panel": Analysis("panel", long("wave", 3, ITEMS), BY_WAVE | FEW),
    "multilevel": Analysis("multilevel", long("wave", 5, ITEMS), BY_WAVE),
    "task": Analysis("task", long("trial", 40, ["rt"]), {"person": "id", "value": "rt", "split": "exact"}),
}


def below(data, rows):
    return pd.concat([data, rows], ignore_index=True)


def unlabelled_means(analysis):
    data = analysis.data
    return below(data, data[analysis.columns].agg(["mean", "std"]).round(2))


def labelled_means(analysis):
    data = analysis.data[["id", *analysis.data.columns.drop("id")]]
    return below(data, data[analysis.columns].agg(["mean", "std"]).round(2).assign(id=["Mean", "SD"]))


def totals(analysis):
    return below(analysis.data, analysis.data[analysis.columns].agg(["sum"]))


def empty_rows(analysis):
    data = analysis.data
    return pd.concat([data[:7], data[:2].map(lambda _: np.nan), data[7:]], ignore_index=True)


def saved_twice(analysis):
    return below(analysis.data.assign(export="a"), analysis.data.assign(export="b"))


def copied_people(analysis):
    copies = analysis.data[: len(analysis.data) // 2]
    return below(analysis.data, copies.assign(id=copies["id"] + "x"))


def mistyped_id(analysis):
    return analysis.data.replace({"id": {"p31": "p13"}}) if analysis.is_wide else None


def one_row_twice(analysis):
    return (
        None if analysis.is_wide or analysis.call == "task" else below(analysis.data, analysis.data[5:6] * 1)
    )


def mean_among_columns(analysis):
    data, names = analysis.data, analysis.columns
    marks = dict.fromkeys(name[2:] for name in names)  # of the waves
    means = {
        f"q5{mark}": data[[item + mark for item in ITEMS]].mean(axis=1) for mark in marks if len(names) > 1
    }
    return data.assign(**means) if means else None


def covariance_matrix(analysis):
    return analysis.data[analysis.columns].cov() if analysis.is_wide else None


def missing_code(analysis):
    data = analysis.data.copy()
    data.loc[[3, 17, 40], analysis.columns[0]] = -99
    return data


def long_table(analysis):
    data = analysis.data
    if analysis.call in ("retest", "panel") and analysis.is_wide:
        return pd.wide_to_long(data, ITEMS, "id", "wave", sep="_t").reset_index()
    return data.melt("id") if analysis.is_wide else None


MENDED = [unlabelled_means, labelled_means, totals, empty_rows, mistyped_id]
WITH_A_WAY_ON = [saved_twice, mean_among_columns, missing_code, long_table]
FLAGGED = [copied_people, one_row_twice, covariance_matrix]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # `score` also warns of its serious notes


def cases(faults):
    return [
        pytest.param(analysis, data, fault, id=f"{fault.__name__}-{name}")
        for fault in faults
        for name, analysis in ANALYSES.items()
        if (data := fault(analysis)) is not None
    ]


@pytest.fixture(params=["frame", "file"])
def given(request, csv_of):
    return csv_of if request.param == "file" else lambda data: data


def new_warnings(analysis, result):
    return [note for note in warnings_of(result) if note.code not in note_codes(analysis.clean)]


def alarms(analysis, data):
    """Return the refusal, or the serious notes that the clean data do not get."""
    try:
        return new_warnings(analysis, analysis.run(data))
    except fr.InputError as error:
        return [error]


@pytest.mark.parametrize(("analysis", "data", "fault"), cases(MENDED))
def test_a_fault_that_has_one_cure_gives_the_clean_figure(analysis, data, fault, given):
    result = analysis.run(given(data))
    assert result.estimate == pytest.approx(analysis.clean.estimate)
    assert new_warnings(analysis, result) == []
    if fault is mistyped_id and analysis.call != "score":
        assert "p13 more than once" in notes_text(result)


@pytest.mark.parametrize(("analysis", "data", "fault"), cases(WITH_A_WAY_ON))
def test_a_way_on_leads_to_the_clean_figure(analysis, data, fault, given):
    clean = (analysis.run(data.replace(-99, np.nan)) if fault is missing_code else analysis.clean).estimate
    if analysis.call == "score" and fault is saved_twice:  # a score does not depend on the other rows
        assert analysis.run(given(data)).estimate == pytest.approx(clean)
        return
    (alarm, *_) = alarms(analysis, given(data))
    figures = []
    for way_on in alarm.ways_on:
        assert way_on.options.keys() <= getattr(fr, analysis.call).options.keys()
        if way_on.is_exact:
            try:
                result = analysis.run(given(data), **way_on.options)
            except fr.InputError:
                continue  # it is for data that mean something else
            figures += [each.estimate for each in getattr(result, "groups", {"": result}).values()]
    assert pytest.approx(clean) in figures


@pytest.mark.parametrize(("analysis", "data", "fault"), cases(FLAGGED))
def test_a_fault_that_no_option_cures_is_named(analysis, data, fault, given):
    if analysis.call == "score" and fault is copied_people:
        assert alarms(analysis, given(data)) == []
        return
    (alarm, *_) = alarms(analysis, given(data))
    words = {copied_people: "same values", one_row_twice: "duplicate rows", covariance_matrix: "symmetric"}
    assert words[fault] in alarm.finding
    assert all(way.options.keys() <= getattr(fr, analysis.call).options.keys() for way in alarm.ways_on)


@pytest.mark.parametrize("call", [fr.alpha, fr.icc, fr.agreement])
def test_people_at_both_extremes_are_no_minima_and_maxima(call):
    rng = np.random.default_rng(0)
    ticks = (rng.normal(size=(40, 1)) + 0.5 * rng.normal(size=(40, 5)) > 0) * 1
    assert call(pd.DataFrame([*ticks, [0] * 5, [1] * 5]).add_prefix("r")).n_people == 42


def test_the_means_of_a_long_tables_numbered_labels_are_no_person(given):
    data, options = ANALYSES["long icc"].data, ANALYSES["long icc"].options
    data = data.assign(id=data.index // 4)
    result = fr.icc(given(below(data, data.agg(["mean", "std"]))), **options)
    assert (result.n_people, result.estimate) == (N, pytest.approx(fr.icc(data, **options).estimate))


def test_a_category_called_average_is_no_row_of_means():
    rows = [["poor", "average"], ["good", "good"], ["poor", "poor"]] * 5 + [["average", "good"]]
    assert fr.agreement(pd.DataFrame(rows, columns=["r1", "r2"])).n_people == 16
