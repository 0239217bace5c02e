"""Each score and rule of trimming against a plain version; multiverses; and sessions."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import command, note_codes, notes_text, plain_alpha, real_file
from task_support import STROOP, is_drawn, plain_dscore, trials

import fastrel as fr
from fastrel._methods.task import parts

TRIMMINGS = [
    {},
    {"trim_sd": 1.5},
    {"trim_mad": 2},
    {"trim_sd": 1.6, "trim_mad": 2, "trim_by": "cell"},
]


def outside(times, trim_sd=None, trim_mad=None, trim_by=None):
    """Mark the times that a rule drops. NaN stands for a time that is not judged."""
    far = np.zeros(len(times), dtype=bool)
    distance = abs(times - np.nanmedian(times))
    if trim_sd:
        far |= abs(times - np.nanmean(times)) > trim_sd * np.nanstd(times, ddof=1)
    if trim_mad and np.nanmedian(distance):
        far |= distance > trim_mad * 1.4826 * np.nanmedian(distance)
    return far


def plain_score(stat, times, accuracy, n_dealt):
    mean, sd = times.mean(), times.std(ddof=1)
    a = min(accuracy, 1 - 1 / (2 * n_dealt))
    logit = np.log(a / (1 - a))
    drift = 0.1 * np.sign(a - 0.5) * (logit * (logit * a**2 - logit * a + a - 0.5) / (sd / 1000) ** 2) ** 0.25
    return {
        "mean": mean,
        "median": np.median(times),
        "sd": sd,
        "cv": sd / mean,
        "ies": mean / accuracy,
        "drift": drift,
    }[stat]


@pytest.mark.parametrize("trimming", TRIMMINGS)
@pytest.mark.parametrize("stat", ["mean", "median", "sd", "cv", "ies", "drift"])
def test_each_half_is_trimmed_and_scored_by_itself(stat, trimming):
    data = trials(8, 90, accuracy=0.9).round()
    result = fr.task(data, **STROOP, stat=stat, split="odd-even", **trimming)
    valid = data if stat in ("ies", "drift") else data[data.correct == 1]

    def score(part):
        hard, right, times = (part[name].to_numpy() for name in ("hard", "correct", "rt"))
        times, cells = np.where(right, times, np.nan), []
        for own in (hard, ~hard):
            by_cell = trimming.get("trim_by") == "cell"
            far = outside(times[own], **trimming) if by_cell else outside(times, **trimming)[own]
            cells.append(
                plain_score(stat, times[own][~far & (right[own] == 1)], right[own].mean(), own.sum())
            )
        return cells[0] - cells[1]

    valid = valid.assign(
        hard=valid.condition == "incongruent", half=valid.groupby(["person", "condition"]).cumcount() % 2
    )
    assert result.estimate == pytest.approx(
        plain_alpha(valid.groupby(["person", "half"]).apply(score).unstack()), abs=1e-9
    )
    np.testing.assert_allclose(result.scores, valid.groupby("person").apply(score), rtol=1e-9)


def test_a_dscore_trims_its_correct_times():
    data = trials(8, 96, accuracy=0.8)
    result = fr.task(data, **STROOP, stat="dscore", blocks="block", trim_sd=1.5, n_splits=20)
    far = (
        data.rt.where(data.correct == 1).groupby(data.person).transform(lambda x: outside(x.to_numpy(), 1.5))
    )
    np.testing.assert_allclose(result.scores, data[~far.astype(bool)].groupby("person").apply(plain_dscore))
    assert result.n_trials == len(data) - far.sum()


@pytest.mark.parametrize("trimming", [TRIMMINGS[0], TRIMMINGS[3]])
@pytest.mark.parametrize(
    ("stat", "layout"), [("mean", {}), ("median", {"parts": 3, "stratify": "block"}), ("drift", {})]
)
def test_random_parts_are_trimmed_and_scored_as_by_a_plain_function(stat, layout, trimming):
    data = trials(5, 83).round()
    options = STROOP | layout | {"n_splits": 20}

    def plain(part):
        times = np.where(part["correct"], part["rt"], np.nan)
        kept = times[~outside(times, **trimming) & (part["correct"] == 1)]
        return plain_score(stat, kept, part["correct"].mean(), len(times))

    fast = fr.task(data, **options, stat=stat, **trimming)
    seen = {"columns": ["rt", "correct"]} | ({"correct": None} if stat == "drift" else {})
    slow = fr.task(data, **options | seen, stat=plain)
    assert (fast.spearman_brown, *fast.split_range) == pytest.approx((slow.spearman_brown, *slow.split_range))
    if stat == "mean":
        trimmed_for_it = fr.task(data, **options, stat=np.mean, **trimming)
        assert trimmed_for_it.estimate == pytest.approx(fast.estimate)


@pytest.mark.parametrize("n_trials", [9, 600])
def test_the_mad_over_cells_is_that_of_each_random_part(n_trials, monkeypatch):
    found, checked = parts._median_and_mad, []

    def check(cells):
        median, mad = found(cells)
        for own in zip(*(cell.runs() for cell in cells), strict=True):
            times = [np.split(runs.times, np.cumsum(runs.sizes)[:-1]) for runs in own]
            together = list(map(np.concatenate, zip(*times, strict=True)))
            expected = [1.4826 * np.median(abs(each - np.median(each))) for each in together]
            np.testing.assert_allclose(mad[own[0].where].ravel(), expected, atol=1e-9)
            checked.extend(expected)
        return median, mad

    monkeypatch.setattr(parts, "_median_and_mad", check)
    fr.task(
        trials(4, n_trials, accuracy=1).round(-1).assign(person=lambda x: x.index // n_trials, correct=1),
        **STROOP,
        trim_mad=3,
        n_splits=30,
    )
    assert len(checked) > 4 * 2 * 30


def test_a_time_on_the_boundary_stays_and_no_spread_trims_nothing():
    data = pd.DataFrame(
        {
            "person": np.repeat([1, 2, 3], 5),
            "rt": [0.1, 0.1, 0.2, 0.3, 0.3, 0.7, 0.7, 0.7, 0.7, 0.7, 0.4, 0.4, 0.4, 0.4, 0.9],
        }
    )
    options = {"person": "person", "value": "rt", "split": "odd-even"}
    assert fr.task(data, **options, trim_sd=1).scores.tolist() == pytest.approx([0.2, 0.7, 0.4])
    assert fr.task(data, **options, trim_mad=1).scores.tolist() == pytest.approx([0.2, 0.7, 0.5])


@pytest.mark.parametrize("trimming", [{"trim_sd": 2.5}, {"trim_mad": 3}])
def test_trimming_creates_no_reliability_in_identical_people(trimming):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "person": np.arange(100_000) // 100,
            "rt": rng.normal(500, 50, 100_000) + rng.exponential(150, 100_000),
        }
    )
    result = fr.task(data, person="person", value="rt", split="exact", n_splits=64, **trimming)
    assert result.interval[0] < 0 < result.interval[1] < 0.2
    assert result.split == "random" and "no-closed-form" in note_codes(result)


def signal_trials(n_people=12, n_trials=120, seed=0):
    """Run a race between a go and a stop process, in which a third of the trials have a signal."""
    rng = np.random.default_rng(seed)
    person, trial = np.divmod(np.arange(n_people * n_trials), n_trials)
    stop, delay = trial % 3 == 0, rng.choice([200, 250, 300], len(person))
    go = rng.normal(420, 60, len(person)) + rng.exponential(80, len(person))
    stopped = stop & (go > delay + rng.normal(230, 20, n_people)[person])
    rt = np.where(stopped | (rng.random(len(person)) < 0.05), np.nan, go.round())
    kind, correct = np.where(stop, "stop", "go"), (stop == np.isnan(rt)).astype(int)
    return pd.DataFrame(
        {"person": person, "kind": kind, "ssd": np.where(stop, delay, np.nan), "rt": rt, "correct": correct}
    )


def plain_ssrt(part):
    go, stop = (part[part.kind == kind] for kind in ("go", "stop"))
    return np.quantile(go.rt.fillna(go.rt.max()), stop.rt.notna().mean(), method="weibull") - stop.ssd.mean()


def plain_dprime(part):
    go, stop = (part.correct[part.kind == kind] for kind in ("go", "stop"))
    return stats.norm.ppf((stop.sum() + 0.5) / (len(stop) + 1)) - stats.norm.ppf(
        ((1 - go).sum() + 0.5) / (len(go) + 1)
    )


SIGNALS = {
    "ssrt": ({"value": "rt", "delay": "ssd"}, plain_ssrt),
    "dprime": ({"correct": "correct"}, plain_dprime),
}


@pytest.mark.parametrize("others", [{}, {"value": "rt", "correct": "correct"}])
@pytest.mark.parametrize("stat", SIGNALS)
def test_signal_scores_match_plain_ones(stat, others):
    data, (own, plain) = signal_trials(), SIGNALS[stat]
    options = {"person": "person", "stat": stat, "signal": {"kind": "stop"}} | own | others
    half = data.groupby(["person", "kind"]).cumcount() % 2
    result = fr.task(data, **options, split="odd-even")
    assert result.estimate == pytest.approx(
        plain_alpha(data.groupby(["person", half]).apply(plain).unstack())
    )
    np.testing.assert_allclose(result.scores, data.groupby("person").apply(plain))


@pytest.mark.slow
@pytest.mark.parametrize("stat", SIGNALS)
def test_random_splits_of_signal_scores_match_many_fixed_ones(stat):
    data, rng = signal_trials(30, 180), np.random.default_rng(0)
    options = {"person": "person", "stat": stat, "signal": {"kind": "stop"}} | SIGNALS[stat][0]
    fixed = [
        fr.task(data.sample(frac=1, random_state=rng), **options, split="odd-even").estimate
        for _ in range(40)
    ]
    assert fr.task(data, **options).estimate == pytest.approx(np.mean(fixed), abs=3 * stats.sem(fixed))


# R 4.2.2 and psych 2.2.9: psych::alpha(halves)$total$raw_alpha, with each odd-even half scored in base R. The
# trimming is x[abs(scale(x)) <= 2] or x[abs(x - median(x)) <= 2 * mad(x)], and SSRT uses quantile(type = 6).
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 0.718139590376),
        ({"stat": "median"}, 0.828247773656),
        ({"stat": "cv"}, -0.679275903999),
        ({"stat": "ies"}, 0.435587487320),
        ({"trim_sd": 2}, 0.786030708653),
        ({"trim_mad": 2}, 0.784043151392),
        ({"stat": "dprime"}, 0.609644088990),
        ({"stat": "ssrt"}, 0.622316566599),
    ],
)
def test_scores_match_r(options, expected):
    data, layout = trials(30, 80).round(), STROOP
    if options.get("stat") in SIGNALS:
        data, layout = (
            signal_trials(20),
            {"person": "person", "signal": {"kind": "stop"}} | SIGNALS[options["stat"]][0],
        )
    assert fr.task(data, **layout, **options, split="odd-even").estimate == pytest.approx(expected, abs=1e-10)


def test_a_median_is_as_reliable_as_two_replicates_of_it():
    """Plain alpha of the half-medians is .02 too low here."""
    rng = np.random.default_rng(0)
    errors = rng.normal(0, 50, (20_000, 10)) + rng.exponential(100, (20_000, 10))
    times = rng.normal(500, 50, (20_000, 1)) + errors
    data = pd.DataFrame({"person": np.arange(200_000) // 10, "rt": times.ravel()})
    result = fr.task(data, person="person", value="rt", stat="median", n_splits=8)
    truth = 1 - np.median(errors, axis=1).var() / result.scores.var()
    assert result.estimate == pytest.approx(truth, abs=0.008) and result.spearman_brown < truth - 0.012


def test_an_accuracys_upper_limit_allows_for_two_people_at_chance():
    model = fr.simulate.accuracy_model(60, 0.96, 0.02)
    data = model.table(model.draw(np.random.default_rng(0), 1, 40)[0])
    result, plain = (
        fr.task(data, person="person", correct="correct", split="exact", method=each)
        for each in (None, "jackknife")
    )
    squares, guessing = 39 * result.scores.var(), 1.959964 * 0.25 / 60
    total = squares + 1.959964 * (result.scores.mean() - 0.5) ** 2 + guessing
    assert result.interval[1] == pytest.approx(1 - ((1 - result.estimate) * squares + guessing) / total)
    assert "ceiling" in note_codes(result) and any(note.serious and "too low" in note for note in plain.notes)


def test_an_undefined_score_names_its_cause():
    data = signal_trials()
    data.loc[(data.person == 2) & (data.kind == "stop"), "rt"] = np.nan
    result = fr.task(
        data, person="person", value="rt", stat="ssrt", signal={"kind": "stop"}, delay="ssd", n_splits=50
    )
    assert result.dropped == [2] and "all or none of its stop trials" in notes_text(result)


def test_errors_count_even_if_none_has_a_time():
    data, options = trials(), STROOP | {"stat": "ies", "n_splits": 20}
    assert (
        fr.task(data.assign(rt=data.rt.where(data.correct == 1)), **options).estimate
        == fr.task(data, **options).estimate
    )


def test_drift_of_seconds_is_that_of_milliseconds():
    data, options = trials(), STROOP | {"stat": "drift", "split": "odd-even"}
    np.testing.assert_allclose(
        fr.task(data.assign(rt=data.rt / 1000), **options).scores, fr.task(data, **options).scores
    )


def test_a_function_sees_several_columns_and_its_result_pickles():
    data = trials(accuracy=0.8)
    result = fr.task(
        data,
        person="person",
        columns=["rt", "condition"],
        stratify="condition",
        stat=lambda part: np.subtract(
            *(part["rt"][part["condition"] == each].mean() for each in ("incongruent", "congruent"))
        ),
        n_splits=30,
    )
    means = data.pivot_table("rt", "person", "condition")
    np.testing.assert_allclose(pickle.loads(pickle.dumps(result)).scores, means.incongruent - means.congruent)


def test_an_error_in_a_function_names_the_person_and_the_part():
    def fussy(values, axis=None):
        if np.shape(values)[-1] < 20 and np.any(values == 777):
            raise ZeroDivisionError("no good")
        return np.mean(values, axis=axis)

    data = trials(accuracy=1)
    data.loc[4 * 48 + 3, "rt"] = 777
    with pytest.raises(
        fr.InputError, match=r"person 4 \(incongruent, part 2 of 2\).*ZeroDivisionError.*no good"
    ):
        fr.task(data, **STROOP, stat=fussy, split="odd-even")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stat": "ies", "correct": None}, "needs `correct`"),
        ({"stat": "dprime"}, "needs `signal`"),
        ({"stat": "dprime", "signal": "block"}, "one column and its label"),
        ({"stat": "dprime", "signal": {"block": [0, 1]}}, "marks every trial"),
        ({"stat": "dprime", "signal": {"block": 1}, "trim_sd": 2}, "cannot be trimmed"),
        ({"stat": "ssrt", "signal": {"block": 1}}, "needs `delay`"),
        ({"signal": {"block": 1}}, "no use of `signal`"),
        ({"delay": "rt"}, "belong to stat='ssrt'"),
        ({"columns": ["rt"]}, "function of your own"),
        ({"stat": "ssrt", "signal": {"block": 1}, "delay": "stimulus"}, "same unit"),
        ({"stat": len, "columns": "rt", "value": None, "limits": (0, 900)}, "apply to with `value`"),
        ({"stat": []}, "at least one"),
        ({"trim_mad": [2, -1]}, "positive"),
        ({"limits": [(0, 900), 5]}, "lowest and the highest"),
        ({"trim_sd": np.linspace(2, 3, 50), "trim_mad": np.linspace(2, 3, 50)}, "2,500 specifications"),
        ({"session": "block", "where": {"block": 1}}, "two sessions"),
        ({"session": "person"}, "at least 3 people"),
    ],
)
def test_refusals_name_the_cause(options, message):
    with pytest.raises(fr.InputError, match=message):
        fr.task(trials(), **STROOP | options)


@pytest.mark.parametrize("split", ["random", "odd-even"])
def test_each_row_of_a_multiverse_is_its_own_call(split):
    data, options = trials(12, 60), STROOP | {"split": split, "n_splits": 40}
    choices = {
        "stat": ["mean", "median", "ies"],
        "limits": [None, (600, 1200)],
        "trim_sd": [None, 2],
        "trim_mad": [3, None],
    }
    result = fr.task(data, **options, **choices)
    assert len(result.multiverse) == 24 and result.estimate == pytest.approx(result.multiverse.estimate[0])
    for row in result.multiverse.iloc[::-1].iloc[::2].replace({np.nan: None}).to_dict("records"):
        alone = fr.task(data, **options, **{name: row[name] for name in choices})
        figures = [row[name] for name in ("estimate", "low", "high", "n_people", "n_trials")]
        assert figures == pytest.approx([alone.estimate, *alone.interval, alone.n_people, alone.n_trials])
    assert "Over 24 specifications" in str(result) and result.tidy().equals(result.multiverse)


def two_sessions(n_people=40, state=30, seed=0):
    first, second = (trials(n_people, 60, seed=each) for each in (seed, seed + 1))
    rng = np.random.default_rng(seed)
    trait, hard = rng.normal(0, 90, n_people)[first.person], first.condition == "incongruent"
    return pd.concat(
        each.assign(
            day=day, rt=each.rt + 400 + hard * (trait + shift + rng.normal(0, state, n_people)[each.person])
        )
        for each, day, shift in ((second, "post", 20), (first, "pre", 0))
    ).sort_values(["person", "day"], ascending=[True, False], kind="stable")


@pytest.mark.parametrize("gaps", [False, True])
def test_sessions_follow_the_formulas(gaps):
    data, options = two_sessions(), STROOP | {"split": "by-1"}
    data = data.query("not (person == 3 and day == 'pre')") if gaps else data
    result = fr.task(data, **options, session="day")
    assert (result.session, result.estimate) == (
        "pre",
        fr.task(data, **options, where={"day": "pre"}).estimate,
    )
    both = fr.task(data, **options, by="day", exclude=[3] * gaps)
    scores = pd.concat([both[day].scores for day in ("pre", "post")], axis=1).to_numpy()
    error = np.mean([(1 - each.estimate) * each.scores.var() for each in both.groups.values()])
    residual = np.var(scores[:, 0] - scores[:, 1], ddof=1) / 2
    expected = {
        "person": np.cov(scores.T)[0, 1],
        "session": scores.mean(0).var(ddof=1) - residual / len(scores),
        "person_session": residual - error,
        "trial": 60 * error,
    }
    assert result.variance == pytest.approx(expected)
    assert result.retest.interval == pytest.approx(fr.icc(scores, method="jackknife", na=[]).interval)
    assert result.reliability_for(60, 1) == pytest.approx(result.retest.estimate)
    assert result.reliability_for(60, 2) == pytest.approx(result.retest.coefficients["ICC2k"])
    assert ("one-session" in note_codes(result)) == gaps
    n = result.trials_for(target := result.retest.estimate + 0.02)
    assert result.reliability_for(n - 1) < target <= result.reliability_for(n)
    assert result.trials_for(0.95) is None and "no number more than" in str(result)


def test_sessions_take_a_survey_design():
    data = two_sessions().assign(weight=lambda each: 1 + each.person % 3, site=lambda each: each.person % 10)
    design = {"weights": "weight", "cluster": "site"}
    result = fr.task(data, **STROOP, split="exact", session="day", **design)
    by_day = fr.task(data, **STROOP, split="exact", by="day").groups
    people = pd.DataFrame({day: each.scores for day, each in by_day.items()}).join(
        data.groupby("person")[["weight", "site"]].first()
    )
    expected = fr.icc(people, items=["pre", "post"], method="jackknife", na=[], **design)
    assert (result.retest.estimate, *result.retest.interval) == pytest.approx(
        (expected.estimate, *expected.interval)
    )


def test_sessions_and_their_correlation_match_psych():
    # psych 2.2.9: ICC(scores, lmer = FALSE), and correct.cor(cor(scores), the alphas of odd-even halves)
    data, options = two_sessions(), STROOP | {"split": "odd-even"}
    retest = fr.task(data, **options, session="day").retest.coefficients
    assert (retest["ICC2"], retest["ICC3"]) == pytest.approx((0.806280966624, 0.833540684683))
    found = fr.correlate(*fr.task(data, **options, by="day").groups.values())
    assert (found.observed, found.estimate) == pytest.approx((0.850580702855, 0.943850102415))


def test_hedges_flanker_effect_matches_psych_over_sessions():
    # psych 2.2.9: ICC(session scores, lmer = FALSE), and the variances in base R 4.2.2
    options = {"limits": (200, 3000), "session": "session", "where": {"study": 1}, "split": "exact"}
    result = fr.task(real_file("hedge_flanker.csv.gz"), **STROOP, **options)
    assert result.retest.estimate == pytest.approx(0.3853718, abs=1e-7)
    assert list(result.variance.values()) == pytest.approx(
        [242.767629393, 63.699228568, 149.061428774, 83725.740639518]
    )
    assert result.trials_needed is None


def test_sessions_as_parts_are_not_passed_off_as_a_retest():
    result = fr.task(two_sessions().rename(columns={"day": "Session"}), **STROOP, split="Session")
    assert result.notes[0].code == "mean-of-sessions" and "session='Session'" in result.notes[0]


def test_an_adaptive_task_gets_no_projection():
    rng, level, levels = np.random.default_rng(0), np.zeros(40), []
    threshold = rng.normal(size=40)
    for _ in range(60):
        levels.append(level := level + 0.3 * np.sign(threshold + rng.normal(size=40) - level))
    data = pd.DataFrame({"person": np.tile(np.arange(40), 60), "level": np.concatenate(levels)})
    result = fr.task(data, person="person", value="level", split="exact")
    assert result.trials_needed is result.trials_for(0.5) is None
    assert "No number of trials is projected" in str(result) and is_drawn(result)


def test_command_line_takes_lists_sessions_and_signals(tmp_path):
    two_sessions(12).to_csv(path := tmp_path / "trials.csv", index=False)
    flags = (
        "--person person --value rt --correct correct --contrast condition=incongruent,congruent --json "
        "--session day"
    )
    flags += " --stat mean,sd --trim-sd none,2.5 --trim-by cell --limits none --limits 900,none --n-splits 20"
    printed = json.loads(command("task", path, *flags.split(), "--plot", tmp_path / "a.png").stdout)
    last = fr.task(
        path, **STROOP, session="day", stat="sd", trim_sd=2.5, trim_by="cell", limits=(900, None), n_splits=20
    )
    assert len(printed["multiverse"]) == 8
    assert [printed["multiverse"][-1][name] for name in ("estimate", "retest")] == pytest.approx(
        [last.estimate, last.retest.estimate]
    )
    assert is_drawn(last)

    signal_trials().to_csv(path, index=False)
    flags = "--person person --value rt --stat ssrt --signal kind=stop --delay ssd --n-splits 20"
    assert "SSRT" in command("task", path, *flags.split()).stdout
