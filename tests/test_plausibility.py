"""Trials and panels that do not mean what the call takes them to mean."""

import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from support import note_codes, notes_text

import fastrel as fr


@pytest.fixture
def trials():
    rng = np.random.default_rng(0)
    table = pd.MultiIndex.from_product(
        [range(20), (1, 2), range(30)], names=["person", "block", "trial"]
    ).to_frame(index=False)
    times = np.round(rng.normal(450, 30, 20)[table["person"]] + rng.exponential(150, len(table)))
    return table.assign(rt=times, correct=(rng.random(len(table)) < 0.9) * 1)


def task(table, **options):
    return fr.task(
        table, **{"person": "person", "value": "rt", "correct": "correct", "split": "odd-even"} | options
    )


@pytest.mark.parametrize("code", [-999, -1, 0, 9999, 99999])
def test_codes_among_times_are_refused_even_beside_a_stray_fast_response(trials, code):
    trials.loc[5, "rt"] = 1.3
    coded = trials["trial"] == 3
    with pytest.raises(fr.InputError, match=rf"na=\[{code}\]"):
        task(trials.assign(rt=trials["rt"].mask(coded, code)))
    declared = task(trials.assign(rt=trials["rt"].mask(coded, code)), na=[code])
    assert declared.estimate == pytest.approx(task(trials[~coded]).estimate)


@pytest.mark.parametrize("in_seconds", [[4], range(6), range(19)])
def test_times_in_two_units_are_refused(trials, in_seconds):
    mixed = trials.assign(rt=trials["rt"].mask(trials["person"].isin(in_seconds), trials["rt"] / 1000))
    fewer = list(in_seconds) if len(in_seconds) < 10 else [19]
    with pytest.raises(fr.InputError, match=re.escape(f"exclude={fewer}")):
        task(mixed)
    assert task(mixed, exclude=fewer).estimate == pytest.approx(task(trials, exclude=fewer).estimate)
    assert "mixed-units" in note_codes(task(mixed, na=[]))


def test_groups_may_each_have_their_own_unit(trials):
    online = trials["person"] < 10
    mixed = trials.assign(rt=trials["rt"].mask(online, trials["rt"] / 1000), online=online)
    assert task(mixed, by="online")[True].estimate == pytest.approx(task(trials[online]).estimate)


def test_ordinary_values_are_not_taken_for_codes(trials):
    rng = np.random.default_rng(1)
    for values in (
        trials["rt"].mask(trials["trial"] == 3, 999),
        trials["rt"] - 600,
        rng.negative_binomial(1, 0.05, len(trials)),
    ):
        assert task(trials.assign(rt=values)).n_people == 20


@pytest.mark.parametrize("copies", [lambda t: pd.concat([t, t]), lambda t: t.loc[t.index.repeat(3)]])
def test_copied_trials_are_refused(trials, copies):
    with pytest.raises(fr.InputError, match="person 7 are there more than once"):
        task(pd.concat([trials[trials["person"] != 7], copies(trials[trials["person"] == 7])]))


def test_an_order_that_restarts_is_noted(trials):
    assert "restart" in task(trials, order="trial").notes[0]
    for order in ("block", ["block", "trial"]):
        assert "restart" not in notes_text(task(trials, order=order))


def test_an_error_column_passed_as_correct_is_noted_first(trials):
    errors = trials.assign(error=1 - trials["correct"])
    assert "correct={'error': 0}" in task(errors, correct="error").notes[0]
    assert task(errors, correct={"error": 0}).estimate == task(trials).estimate


def test_options_that_would_distort_a_score_are_refused(trials):
    with pytest.raises(fr.InputError, match="0s and 1s"):
        task(trials, value=None, trim_sd=3)
    with pytest.raises(fr.InputError, match="milliseconds"):
        task(trials, error_penalty=0.6)


def test_a_lambda_for_a_process_pool_is_explained(trials):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, pytest.raises(fr.InputError, match="lambda"):
        task(trials, stat=lambda values: values.mean(), split="random", n_splits=20, executor=pool)


def panel(answers, **options):
    return fr.panel(answers, person="person", wave="wave", n_resamples=0, **options)


def test_items_keyed_differently_at_one_wave_are_named():
    answers = fr.simulate.panel(300).data
    assert "unlike at other waves" not in notes_text(panel(answers))
    answers.loc[answers["wave"] == 3, ["Q2", "Q7"]] *= -1
    assert "At wave 3, Q2 and Q7 ran against" in notes_text(panel(answers))


def test_a_correlation_matrix_of_totals_is_refused():
    with pytest.raises(fr.InputError, match="correlation matrix"):
        fr.panel([[1, 0.6, 0.5], [0.6, 1, 0.6], [0.5, 0.6, 1]], covariance=True, n_people=500)


def test_a_grouped_panel_keeps_the_doubt_about_its_selected_model():
    answers = fr.simulate.panel(200, rng=32).data.assign(site=1)
    assert "selects GSAL" in notes_text(fr.panel(answers, person="person", wave="wave", by="site"))
