"""Logs as experiment software writes them. Each must give the clean table's figure, or say how to."""

import json

import numpy as np
import pandas as pd
import pytest
from support import advice, command, command_json, notes_text, real_file, refusal
from task_support import STROOP, trials

import fastrel as fr

TIMES = {"person": "person", "value": "rt", "split": "odd-even"}
DOUBTS = {"practice-trials", "shared-ids", "copied-person", "unmarked-trials"}
CLEAN = trials(24, 48, accuracy=0.8).assign(trial=np.tile(np.arange(48), 24), rt=lambda each: each.rt.round())
PLAIN = CLEAN[["person", "trial", "rt"]]
RNG = np.random.default_rng(1)
CHANCE = RNG.random(len(CLEAN))


def figures(data, **options):
    result = fr.task(data, **TIMES | {"target": 0.99} | options)
    return round(result.estimate, 10), result.n_people, result.trials_per_person, result.trials_needed


def with_rows(data, counts, first=False, **cells):
    """Add `counts` rows to each person's."""
    person = np.repeat(np.arange(24), counts)
    if "rt" in cells:
        cells["rt"] = (cells["rt"] * np.random.default_rng(0).uniform(0.7, 1.3, len(person))).round()
    extra = pd.DataFrame({"person": person, **cells})
    return pd.concat([extra, data] if first else [data, extra]).sort_values("person", kind="stable")


@pytest.fixture
def advised(csv_of):
    """Call it for the estimate with the flags that the refusal or the first note suggests."""

    def run(data, *flags):
        arguments = ["task", csv_of(data), "--person", "person", "--split", "odd-even", *flags]
        done = command(*arguments, "--json")
        message = done.stderr if done.exit_code else json.loads(done.stdout)["notes"][0]
        return pytest.approx(command_json(*arguments, *advice(message))["estimate"])

    return run


@pytest.mark.parametrize("timeouts", [0, 0.01, 0.2])
@pytest.mark.parametrize(
    ("columns", "counts", "cells"),
    [
        ({"taste": "f"}, 30, {"frage": "Alter", "antwort": 3}),
        ({"taste": "f"}, RNG.integers(5, 90, 24), {}),
        ({"trial": 1, "écran": "cible"}, 48, {"trial": 1, "écran": "croix"}),
        ({"trial": None, "key": "j"}, RNG.integers(5, 90, 24), {"slider": 0.5}),
    ],
)
def test_other_routines_are_no_trials_but_timeouts_are(timeouts, columns, counts, cells):
    clean = PLAIN.assign(**columns, rt=PLAIN.rt.mask(timeouts > CHANCE))
    for key in {"taste", "key"} & set(columns):
        clean[key] = clean[key].mask(clean.rt.isna())
    assert fr.task(clean, **TIMES).trials_per_person == 48
    assert figures(with_rows(clean, counts, **cells)) == figures(clean)


@pytest.mark.parametrize(
    "score", [["--correct", "correct"], ["--value", "correct"], ["--value", "rt", "--correct", "correct"]]
)
@pytest.mark.parametrize("counts", [2, 48, RNG.integers(0, 2, 24) * RNG.integers(9, 30, 24)])
def test_events_that_count_as_errors_are_refused(advised, score, counts):
    # Time-outs are never correct either, but they are trials.
    clean = CLEAN.assign(Ereignis=np.where((CLEAN.correct == 0) & (CHANCE < 0.3), "zu spät", "Taste, links"))
    log = with_rows(
        clean, counts, Ereignis="Ton", correct=0, rt=500, trial=0, block=0, condition="congruent", stimulus=0
    )
    options = {flag[2:]: name for flag, name in zip(score[::2], score[1::2], strict=True)}
    assert fr.task(clean, person="person", split="odd-even", **options).estimate == advised(log, *score)


@pytest.mark.parametrize("time", [6000, 20])
def test_other_screens_with_times_are_not_scored(advised, time):
    clean = CLEAN.assign(pantalla="ensayo")
    log = with_rows(clean, 3, first=True, pantalla="instrucciones", rt=time)
    assert fr.task(clean, **TIMES).estimate == advised(log, "--value", "rt")
    assert figures(log, correct="correct") == figures(clean, correct="correct")


@pytest.mark.parametrize(
    ("name", "main", "practice", "count"),
    [
        ("phase", "test", "Practice_1", 48),
        ("is_practice", False, True, 40),
        ("vaihe", "koe", "harjoitus", 8),
        ("run", 1, 0, 6),
        ("Übung", None, "ja", 8),
    ],
)
def test_practice_is_noted(advised, name, main, practice, count):
    log = with_rows(PLAIN.assign(**{name: main}), count, first=True, rt=1500, trial=0, **{name: practice})
    assert fr.task(log, **TIMES).notes[0].code == "practice-trials"
    assert fr.task(PLAIN, **TIMES).estimate == advised(log, "--value", "rt")


@pytest.mark.parametrize("clock", [0.001, 1, 17])
@pytest.mark.parametrize("copied", [CHANCE < 0.95, (CLEAN.trial >= 24).to_numpy()])
def test_trials_saved_twice_are_refused(advised, clock, copied):
    clean = PLAIN.assign(rt=(trials(24, 48).rt / clock).round() * clock, Sicherung="a")
    log = pd.concat([clean, clean[copied].assign(Sicherung="b")])
    assert fr.task(clean, **TIMES).estimate == advised(log, "--value", "rt")


@pytest.mark.parametrize("copies", [2, 3])
def test_one_persons_copies_are_found_in_any_order(advised, copies):
    log = pd.concat([PLAIN, *[PLAIN.query("person == 5 and trial > 1")] * (copies - 1)])
    log = log.sort_values(["person", "trial"])
    assert fr.task(PLAIN, **TIMES, exclude=5).estimate == advised(log, "--value", "rt")


@pytest.mark.parametrize(
    ("codes", "unit"),
    [
        ([-1, -2], 1),
        ([-3, -7, -8], 1),
        ([0], 1),
        ([9999, -1], 1),
        ([5000], 1),
        ([-1, -2], 1000),
        ([99.9], 1000),
        ([-0.5], 1000),
        ([-(2**31)], 1),
    ],
)
def test_codes_among_times_are_refused(advised, codes, unit):
    clean = PLAIN.assign(rt=PLAIN.rt.mask(CHANCE < 0.05) / unit)
    log = clean.assign(rt=clean.rt.fillna(pd.Series(np.resize(codes, len(clean)))))
    expected = fr.task(clean, **TIMES).estimate
    assert expected == advised(log, "--value", "rt")
    if len(codes) > 1:
        assert expected == advised(log, "--value", "rt", "--na", codes[0])


def test_a_supposed_code_can_be_declared_real():
    log = PLAIN.assign(rt=PLAIN.rt.mask(CHANCE < 0.05, -1).mask(CHANCE > 0.95, 9999))
    expected = fr.task(log.assign(rt=log.rt.mask(log.rt < 0)), **TIMES, na=[]).estimate
    with pytest.raises(fr.InputError, match=r"na=\[-1, 9999\]. If not, pass limits=\(None, 9999\)"):
        fr.task(log, **TIMES, na=[-1])
    assert fr.task(log, **TIMES, na=[-1], limits=(None, 9999)).estimate == expected


def test_blanks_are_the_errors_if_nothing_else_is():
    log = CLEAN.assign(correct=CLEAN.correct.replace(0, np.nan))
    assert figures(log, correct="correct") == figures(CLEAN, correct="correct")


def test_a_logs_timing_columns_are_no_items():
    rt = PLAIN.rt[:40]
    log = pd.DataFrame(
        {"rt": rt, "trial_type": "survey-likert", "trial_index": 1, "time_elapsed": rt + 90 * CHANCE[:40]}
    )
    with pytest.raises(fr.InputError, match=r"'time_elapsed'.*experiment's log"):
        fr.alpha(log)


def test_one_file_under_two_ids_is_noted(advised):
    log = pd.concat([PLAIN, PLAIN.query("person == 5").assign(person=50)])
    assert fr.task(PLAIN, **TIMES).estimate == advised(log, "--value", "rt")


def test_hedges_flanker_holds_one_session_under_two_ids():
    result = fr.task(real_file("hedge_flanker.csv.gz"), **STROOP, split="exact", where={"session": 2})
    assert "People 105 and 113 have the same values" in result.notes[0]


@pytest.mark.parametrize(("name", "by_id"), [("Labor", False), ("experiment", True)])
def test_ids_that_restart_are_noted(advised, name, by_id):
    log = PLAIN.assign(**{name: PLAIN.person // 9}, person=PLAIN.person % 9)
    log = log.sort_values("person", kind="stable") if by_id else log
    assert fr.task(PLAIN, **TIMES).estimate == advised(log, "--value", "rt")
    assert fr.task(log, **TIMES | {"person": [name, "person"]}, exclude="1/3").dropped == ["1/3"]


@pytest.mark.parametrize("seed", range(30))
def test_ordinary_logs_raise_no_doubt(seed):
    rng = np.random.default_rng(seed)
    data = trials(
        rng.choice([6, 20, 80]), rng.choice([24, 96, 400]), accuracy=rng.uniform(0.6, 0.97), seed=seed
    )
    clock, late = rng.choice([1, 16, 50]), rng.random(len(data)) < rng.choice([0, 0.01, 0.1])
    data = data.assign(
        trial=data.groupby("person").cumcount(),
        rt=((data.rt / clock).round() * clock).mask(late),
        correct=data.correct.mask(late, 0),
        key=np.where(late, "none", rng.choice(["f", "j"], len(data))),
        feedback=lambda each: np.where(late, "slow", np.where(each.correct, "good", "bad")),
        distractor=np.where(data.stimulus > 1, "red", None),
        load=np.where(data.stimulus > 1, "high", "low"),
    )
    data = data[(data.person % 7 > 0) | (data.trial < 16)]  # some broke off
    data = data.sort_values(["person", "block", "trial"][seed % 3], kind="stable")
    for options in (STROOP, TIMES, {"person": "person", "correct": "correct"}):
        notes = fr.task(data, **options | {"split": "exact"}).notes
        assert not [note for note in notes if note.code in DOUBTS or "screens" in note]


@pytest.mark.parametrize("listed", [lambda times: str(times), lambda times: times])
def test_a_list_of_key_presses_gives_its_first_time(listed):
    clean = PLAIN.assign(rt=PLAIN.rt.mask(CHANCE < 0.1) / 1000)
    presses = [[] if np.isnan(rt) else [rt, 9.5][: 1 + (at == 0)] for at, rt in enumerate(clean.rt)]
    log = clean.assign(rt=list(map(listed, presses)))
    assert figures(log) == figures(clean)
    assert "first entry where 'rt' lists several, in 1 row" in notes_text(fr.task(log, **TIMES))


@pytest.mark.parametrize("correct", [["key", "answer"], {"key": "answer"}, "key,answer"])
@pytest.mark.parametrize(
    ("answers", "keys"), [(["left", "Right"], ["['left']", "right"]), ([1, 2], ["1.0", "2"])]
)
def test_correct_may_come_from_the_response_and_the_right_answer(correct, answers, keys):
    side = CLEAN.stimulus % 2
    pressed = pd.Series(np.array(keys)[np.where(CLEAN.correct, side, 1 - side)])
    log = CLEAN.assign(
        answer=np.array(answers)[side], key=pressed.mask((CLEAN.correct == 0) & (CHANCE < 0.3))
    )
    for value in ("rt", None):
        expected = figures(CLEAN, correct="correct", value=value)
        assert figures(log.drop(columns="correct"), correct=correct, value=value) == expected
    with pytest.raises(fr.InputError, match="never agree"):
        fr.task(log, **TIMES, correct=["key", "condition"])


@pytest.mark.parametrize(
    ("labels", "sides"),
    [
        (["c1", "c2", "i1", "i2"], (["i1", "i2"], ["c1", "c2"])),
        ([3, 4, 6, 7], ("6+7", "3+4")),
        (["CS-1", "CS-2", "CS+", "CS++"], (["CS+", "CS++"], "CS-1+CS-2")),
        (["a-", "b-", "a+", "b+"], ("a++b+", "a-+b-")),
    ],
)
def test_a_side_of_a_contrast_may_have_several_labels(labels, sides):
    log = CLEAN.assign(code=np.array(labels)[2 * (CLEAN.condition == "incongruent") + CLEAN.block])
    options = STROOP | {"stat": "dscore"}
    expected = figures(CLEAN, **options, blocks="block")
    assert figures(log, **options | {"contrast": {"code": sides}}, blocks="code") == expected
    with pytest.raises(fr.InputError, match="two different levels"):
        fr.task(log, **TIMES, contrast={"code": (labels[:2], labels[1:])})


def test_person_and_session_may_come_from_the_names_of_files(tmp_path):
    for (person, block), own in CLEAN.groupby(["person", "block"]):
        (folder := tmp_path / f"sub-{person:02}").mkdir(exist_ok=True)
        own[["trial", "rt"]].to_csv(
            folder / f"sub-{person:02}_ses-{block}_{RNG.integers(99)}.csv", index=False
        )
    found = fr.task(tmp_path / "sub-{person}/sub-{person}_ses-{session}_*.csv", **TIMES, by="session")
    expected = fr.task(CLEAN, **TIMES, by="block")
    assert [each.estimate for each in (found["0"], found["1"])] == pytest.approx(
        [each.estimate for each in (expected[0], expected[1])]
    )
    with pytest.raises(fr.InputError, match="column 'trial' already"):
        fr.task(tmp_path / "*/sub-{person}_{trial}.csv", **TIMES)
    with pytest.raises(fr.InputError, match="No file matches"):
        fr.task(tmp_path / "p{person}.csv", **TIMES)


@pytest.mark.parametrize("codes", [[], [-1, -2], [0], [-999, 9999], [65535], [-1.5]], ids=str)
def test_the_codes_among_times_are_named_and_a_stray_fast_response_is_not(codes):
    times = (
        np.random.default_rng(0).normal(450, 40, 3000) + np.random.default_rng(1).exponential(150, 3000)
    ).round()
    times[:2] = 1.3, np.nan
    times[100 : 100 + 20 * len(codes)] = np.repeat(codes, 20)
    log = pd.DataFrame({"person": np.arange(3000) % 20, "rt": times})
    assert fr.task(log, **TIMES, na=codes or None).n_people == 20
    if codes:
        assert refusal(fr.task, log, **TIMES).ways_on[0].options == {"na": sorted(codes)}
