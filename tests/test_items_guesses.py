"""Guesses about a table. Each suggestion is run as printed, and must give the clean data's alpha."""

import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support import advice, command, note_codes, notes_of, one_factor, plain_alpha

import fastrel as fr
from fastrel._run import analyse_each
from fastrel._table.table import Subset

WORDS = ["ruhig", "wach", "froh", "stark", "offen", "sicher"]
LATENT = pd.DataFrame(one_factor(200, 6, seed=3), columns=WORDS)
RATINGS = np.clip((LATENT + 3).round(), 1, 5)
SLIDERS = np.clip((50 + 20 * LATENT).round(), 0, 100)
SCALES = {
    "ratings": RATINGS,
    "seven points": np.clip((1.3 * LATENT + 4).round(), 1, 7),
    "symptoms": LATENT.map(lambda z: np.digitize(z, [0.3, 1.2, 1.9])),
    "bipolar": np.clip((1.2 * LATENT).round(), -3, 3),
    "right or wrong": (LATENT > 0) * 1,
    "sliders": SLIDERS,
    "scores": (LATENT + 10).round(2),
    "times": np.exp(6.3 + 0.25 * LATENT).round(),
}


def random(seed=0):
    return np.random.default_rng(seed)


def with_codes(frame, codes, share=0.04):
    rng = random()
    return frame.mask(rng.random(frame.shape) < share, rng.choice(codes, frame.shape))


@pytest.fixture
def shell(csv_of):
    """Call it to run `fastrel alpha` on a frame or a file. It returns the JSON, or the refusal as "error"."""

    def run(data, *arguments):
        path = csv_of(data) if isinstance(data, pd.DataFrame) else data
        done = command("alpha", path, *arguments, "--missing", "pairwise", "--json")
        return {"error": done.stderr} if done.exit_code else json.loads(done.stdout)

    return run


@pytest.mark.parametrize(
    ("scale", "codes", "share"),
    [
        *(
            (scale, codes, 0.04)
            for scale in SCALES
            for codes in ([-99.9], [32767], [-7, -8, -9], [9997, 9999])
        ),
        *((scale, [9], share) for scale in list(SCALES)[:5] for share in (0.005, 0.6)),
        ("ratings", [-1, -2, -3], 0.1),
        ("ratings", [7, 8, 9, 99], 0.1),
        ("ratings", [20], 0.02),
        ("symptoms", [-1], 0.04),
        ("sliders", [-1], 0.04),
        ("sliders", [250], 0.02),
        ("scores", [0], 0.02),
        ("scores", [123.45], 0.3),
        ("times", [0], 0.02),
    ],
    ids=str,
)
def test_codes_of_any_kind_are_refused_with_the_flag_that_cures_them(shell, scale, codes, share):
    coded = with_codes(SCALES[scale], codes, share)
    result = shell(coded, *advice(shell(coded)["error"], "--na"))
    assert result["estimate"] == pytest.approx(plain_alpha(coded.replace(codes, np.nan)))


@pytest.mark.parametrize("declared", [[], ["--na", "99"]])
def test_supposed_codes_can_be_declared_real(shell, declared):
    coded = with_codes(RATINGS, [9])
    flag = "--scale-range" if declared else "--na"
    result = shell(coded, *declared, *advice(shell(coded, *declared)["error"], flag, -1))
    assert result["estimate"] == pytest.approx(plain_alpha(coded))


def test_a_code_that_another_item_has_as_an_answer_is_declared_by_column(shell):
    coded = with_codes(RATINGS, [99]).assign(sicher=SLIDERS.sicher.clip(0, 99))
    result = shell(coded, "--items", "*", *advice(shell(coded, "--items", "*")["error"], "--na"))
    assert result["estimate"] == pytest.approx(
        plain_alpha(coded.replace(99, np.nan).assign(sicher=coded.sicher))
    )


def test_a_code_matches_in_32_bits_and_one_that_matches_nothing_is_noted():
    coded = with_codes(RATINGS, [-9.99])
    with pytest.raises(fr.InputError, match=r"na=\[-9.99\]"):
        fr.alpha(coded.astype("float32"))
    result = fr.alpha(coded.astype("float32"), na=[-9.99, 77], missing="pairwise")
    assert result.estimate == pytest.approx(plain_alpha(coded.replace(-9.99, np.nan)))
    assert notes_of(result, "unused-code") == ["No answer is 77, though it was listed as a missing code."]


@pytest.mark.parametrize("code", [9, -1, 999])
def test_a_rare_code_in_a_large_table_is_refused(code):
    answers = one_factor(100_000, 6, likert=True)
    answers[[50_001, 77_777, 99_998], 2] = code
    with pytest.raises(fr.InputError, match=f"holds {code},"):
        fr.alpha(answers)


def test_answers_scored_with_a_gap_are_no_codes():
    for scores in (
        [0, 1, 2, 3, 5],
        [0, 1, 2, 4, 8],
        [-2, -1, 1, 2, 3],
        [0, 10, 20, 50, 100],
        [-1, 0, 1, 2, 3],
    ):
        frame = RATINGS.map(lambda rank, scores=scores: scores[int(rank) - 1])
        assert fr.alpha(frame).estimate == pytest.approx(plain_alpha(frame))


def test_codes_in_real_answers_are_found_and_none_is_invented(bfi):
    bfi = bfi.filter(regex=r"^[AN]\d")
    for seed, n_people in enumerate([40, 100, 300, 1000] * 3):
        frame = bfi.sample(n_people, random_state=seed)
        assert "doubtful-answer" not in note_codes(fr.alpha(frame))
        with pytest.raises(fr.InputError, match=r"na=\[8\]"):
            fr.alpha(with_codes(frame, [8], 0.02))


@pytest.mark.parametrize("extra", [{6: "Weiß nicht"}, {0: "不知道"}, {6: "Sin opinión", 7: "Rehúsa"}])
def test_labelled_non_answers_are_refused_in_any_language(shell, tmp_path, extra):
    coded, path = with_codes(RATINGS, list(extra), 0.1), tmp_path / "data.sav"
    labels = dict.fromkeys(WORDS, dict(enumerate("abcde", 1)) | extra)
    pyreadstat.write_sav(RATINGS, path, variable_value_labels=labels)
    assert shell(path)["estimate"] == pytest.approx(plain_alpha(RATINGS))
    pyreadstat.write_sav(coded, path, variable_value_labels=labels)
    message, clean = shell(path)["error"], plain_alpha(coded.replace(list(extra), np.nan))
    assert all(label in message for label in extra.values())
    assert shell(path, *advice(message, "--na"))["estimate"] == pytest.approx(clean)
    assert shell(path, "--na", ",".join(extra.values()), "--levels", "a,b,c,d,e")[
        "estimate"
    ] == pytest.approx(clean)
    assert "not among --levels" in shell(path, "--levels", "low,high", "--items", "*")["error"]


def test_a_non_answer_among_ordered_categories_is_refused():
    coded, words = with_codes(RATINGS, [6]), [*"abcde", "Don't know"]
    frame = coded.apply(lambda column: pd.Categorical.from_codes(column.astype(int) - 1, words, ordered=True))
    with pytest.raises(fr.InputError, match=r"""na=\["Don't know"\]"""):
        fr.alpha(frame)
    result = fr.alpha(frame, na=["Don't know"], missing="pairwise")
    assert result.estimate == pytest.approx(plain_alpha(coded.replace(6, np.nan)))


def test_a_code_among_numbered_categories_is_refused():
    with pytest.raises(fr.InputError, match=r"na=\[99\]"):
        fr.alpha(with_codes(RATINGS, [99]).astype("category"))


def test_an_unlabelled_code_beside_the_scale_is_noted(shell):
    coded = with_codes(RATINGS, [0], 0.08)
    result = shell(coded, *advice(" ".join(shell(coded)["notes"]), "--na"))
    assert result["estimate"] == pytest.approx(plain_alpha(coded.replace(0, np.nan)))


STRANGERS = {
    "Zeitstempel": lambda frame: 1_700_000_000 + random().integers(10**6, size=200),
    "PLZ": lambda frame: random().integers(10_000, 99_999, 200),
    "Jahrgang": lambda frame: random().integers(1950, 2005, 200),
    "Summe": lambda frame: frame.iloc[:, :3].sum(axis=1),
    "Mittel": lambda frame: frame.iloc[:, 2:].mean(axis=1).round(2),
    "Differenz": lambda frame: frame.ruhig + frame.wach - frame.froh,
    "Geschlecht": lambda frame: random().integers(1, 3, 200),
    "Gewicht": lambda frame: random().lognormal(0, 0.3, 200),
    "Einwilligung": lambda frame: 1,
}


@pytest.mark.parametrize("name", STRANGERS)
@pytest.mark.parametrize(
    "frame", [RATINGS, SLIDERS, RATINGS.add_prefix("q1")], ids=["ratings", "sliders", "series"]
)
def test_a_column_that_is_no_item_never_counts_by_default(shell, frame, name):
    mixed = frame.copy()
    mixed.insert(3, name, STRANGERS[name](frame.set_axis(WORDS, axis=1)))
    result = shell(mixed)
    assert name in (result.get("error") or " ".join(result["notes"]))
    if "error" in result:
        result = shell(mixed, *advice(result["error"], "--items"))
    assert result["estimate"] == pytest.approx(plain_alpha(frame))
    assert fr.alpha(mixed, items="*", na=[]).n_items == 7


def test_an_unrelated_column_with_the_items_answers_is_counted_and_named(shell):
    mixed = RATINGS.assign(Kurs=random().integers(1, 6, 200))
    result = shell(mixed)
    assert result["n_items"] == 7
    alone = shell(mixed, *advice(" ".join(result["notes"]), "--items"))
    assert alone["estimate"] == pytest.approx(plain_alpha(RATINGS))


@pytest.mark.parametrize("scale", SCALES)
def test_worded_items_are_all_kept(scale):
    for seed, n_people in enumerate([20, 30, 50, 100, 200] * 2):
        assert fr.alpha(SCALES[scale].sample(n_people, random_state=seed)).items == WORDS


def test_sums_among_named_items_are_noted_with_the_alpha_without_them():
    frame = RATINGS.assign(first=RATINGS.iloc[:, :3].sum(axis=1), total=RATINGS.sum(axis=1))
    (note,) = notes_of(fr.alpha(frame, items="*"), "derived-item")
    assert note.startswith("first and total")
    assert f"alpha is {plain_alpha(RATINGS):.3f}" in note


@pytest.mark.parametrize("scale", ["ratings", "right or wrong", "sliders", "scores"])
@pytest.mark.parametrize(
    "statistics",
    [["mean"], ["sum"], ["std", "count"], ["min", "max", "median", "mean"], ["min", "max"]],
    ids=str,
)
@pytest.mark.parametrize("labelled", [True, False])
def test_statistics_at_the_foot_are_no_people(scale, statistics, labelled):
    frame = SCALES[scale][:60]
    table = pd.concat([frame, frame.agg(statistics).round(2)])
    result = fr.alpha(table.rename_axis("id").reset_index(drop=not labelled))
    if (scale, statistics, labelled) == ("right or wrong", ["min", "max"], False):
        assert result.n_people == 62  # others got none right, or all, so these two may be people
        return
    assert (result.n_people, result.estimate) == (60, pytest.approx(plain_alpha(frame)))
    assert "summary-rows" in note_codes(result)


@pytest.mark.parametrize("answer", [1, 3, 5])
def test_a_last_person_who_gives_one_answer_throughout_is_a_person(answer):
    frame = pd.concat([RATINGS[:60], pd.DataFrame(float(answer), [60], WORDS)])
    assert fr.alpha(frame).n_people == 61
    assert fr.alpha(pd.concat([frame, frame.agg(["mean"]).round(2)])).n_people == 61


def visits(name, ids):
    rng = random()
    waves = [
        np.clip((LATENT[:50] + 3 + rng.normal(0, 0.6, (50, 6))).round(), 1, 5).assign(
            **{name: ids, "Termin": when}
        )
        for when in ("vor", "nach", "später")
    ]
    return pd.concat(waves, ignore_index=True)


@pytest.mark.parametrize("name", ["Proband", "被试", "PIN", "study_id", "patient"])
@pytest.mark.parametrize("ids", [range(101, 151), [f"K{at}x" for at in range(50)]], ids=["numbers", "text"])
def test_people_who_repeat_are_refused_under_any_name_of_id(shell, name, ids):
    frame, items = visits(name, ids), ["--items", "ruhig:sicher"]
    message = shell(frame, *items)["error"]
    assert f"fastrel multilevel with {name!r} as the person" in message
    assert shell(frame, *items, *advice(message, "--cluster"))["design_df"] == 49
    assert shell(frame, *items, *advice(message, "--by"))["n_people"] == 150
    assert name in shell(frame.drop(columns="Termin"), *items)["error"]
    assert name in shell(frame.sample(frac=0.8, random_state=0), *items)["error"]


def test_columns_that_repeat_but_are_no_ids_draw_no_note():
    rng = random()
    frame = RATINGS.assign(
        age=rng.integers(18, 70, 200),
        class_id=np.arange(200) // 20,
        seat=np.arange(200) % 20,
        total=RATINGS.sum(axis=1),
    )
    assert fr.alpha(frame, items=WORDS).notes == []


def test_ids_that_start_again_in_each_study_take_two_columns(shell):
    frame = RATINGS.assign(Studie=np.repeat([1, 2], 100), id=np.arange(200) % 100)
    result = shell(frame, "--items", "ruhig:sicher", *advice(shell(frame)["error"], "--cluster", -1))
    assert result["interval"] == pytest.approx(fr.alpha(RATINGS).interval, abs=1e-3)
    assert fr.alpha(frame, person=["Studie", "id"]).interval == fr.alpha(RATINGS).interval


@pytest.mark.parametrize("frame", [RATINGS, SLIDERS])
def test_an_item_may_be_called_patient(frame):
    frame = frame.rename(columns={"offen": "patient"})
    assert fr.alpha(frame).n_items == 6
    assert fr.alpha(frame, items="ruhig:stark").notes == []


@pytest.mark.parametrize("items", [[], ["--items", "ruhig:sicher"]])
def test_stacked_imputations_are_told_to_be_groups(shell, items):
    gaps = random().random(RATINGS.shape) < 0.1
    copies = [
        RATINGS.mask(gaps, random(m).integers(1, 6, gaps.shape)).assign(**{".imp": m}) for m in range(1, 6)
    ]
    frame = pd.concat(copies)
    result = shell(frame, *items, *advice(shell(frame, *items)["error"], "--by"))
    assert result["groups"][0]["estimate"] == pytest.approx(plain_alpha(copies[0][WORDS]))
    assert "copied-rows" in note_codes(fr.alpha(frame[WORDS]))


def test_the_advice_on_omissions_and_reversals_gives_the_clean_figure(shell):
    right = SCALES["right or wrong"]
    dashes = right.astype(str).mask((right == 0) & (random().random(right.shape) < 0.3), "-")
    assert shell(dashes, *advice(shell(dashes)["error"], "--recode"))["estimate"] == pytest.approx(
        plain_alpha(right)
    )
    turned = RATINGS.rename(columns={"wach": "Tired, mostly"}).assign(**{"Tired, mostly": 6 - RATINGS.wach})
    result = shell(turned, *advice(" ".join(shell(turned)["notes"]), "--reverse"))
    assert result["estimate"] == pytest.approx(plain_alpha(RATINGS))


def test_a_wrong_reversal_that_no_option_undoes_is_named():
    signed = ["-wach", *RATINGS.columns.drop("wach")]
    for result in (fr.alpha(RATINGS, items=signed), fr.alpha(RATINGS, key={"all": signed})):
        assert result.notes[0].endswith("let no key or minus sign reverse wach.")


@pytest.mark.parametrize("seed", range(4))
def test_option_numbers_are_not_taken_for_scores_in_silence(seed):
    right, key = one_factor(200, 10) > -0.3, np.array([2, 4, 1, 3, 3, 2, 1, 4, 2, 3])
    chosen = pd.DataFrame(np.where(right, key, (key + random(seed).integers(0, 3, right.shape)) % 4 + 1))
    grouped = fr.alpha(chosen.assign(form=[1, 2] * 100), by="form")
    for result in (fr.alpha(chosen), fr.scale(chosen, n_resamples=0), grouped):
        assert result.notes[0].code == "option-numbers"  # the cause, before the items that run against others
    for data, by in (chosen, None), (chosen.assign(form=[1, 2] * 100), "form"):
        with pytest.raises(fr.InputError, match=r"sorts nobody.*seem to name the options.*`answers`"):
            fr.decisions(data, cuts=6, by=by)
    assert fr.alpha(chosen, answers=key).estimate == pytest.approx(plain_alpha(right))


def test_a_warning_on_the_table_is_not_repeated_for_a_group_without_a_result():
    notes = [fr.Note("shared", "The table is odd.", serious=True)]

    def analyse(group):
        if group == "b":
            raise fr.InputError("This group is too small.")
        return fr.alpha(RATINGS)

    subsets = [Subset(labels={"site": each}, load=lambda each=each: each) for each in "ab"]
    assert " ".join(analyse_each(subsets, notes, analyse).notes).count("The table is odd.") == 1


def test_boxes_ticked_with_a_one_are_told_to_recode_their_blanks(shell):
    ticked = SCALES["right or wrong"].replace(0, np.nan).assign(id=range(200))
    result = shell(ticked, *advice(shell(ticked)["error"], "--recode"))
    assert result["estimate"] == pytest.approx(plain_alpha(SCALES["right or wrong"]))


def test_columns_that_share_a_name_and_answers_in_json_get_advice_that_works(shell):
    for frame, flag in (
        (RATINGS.set_axis(["points"] * 6, axis=1), "--items"),
        (
            pd.DataFrame(
                {
                    "rt": SCALES["times"].wach,
                    "t": SCALES["times"].froh,
                    "page": map(json.dumps, RATINGS.to_dict("records")),
                }
            ),
            "--value",
        ),
    ):
        result = shell(frame, *advice(shell(frame)["error"], flag))
        assert result["estimate"] == pytest.approx(plain_alpha(RATINGS))


def test_levels_that_no_answer_has_are_noted():
    assert "unused-levels" in note_codes(fr.alpha(RATINGS, levels=["low", "high"]))


def test_an_items_usual_answer_does_not_make_the_end_of_the_scale_a_code(bfi):
    bfi = bfi.head(600)
    women = bfi.loc[bfi["gender"] == 2, "A1":"A5"]
    for answers in (
        women,
        7 - women,
        bfi[["A1", "A2", "A3", "A4", "A5", "C1", "C2", "C3", "E3", "E4", "E5"]],
    ):
        assert "doubtful-answer" not in note_codes(fr.alpha(answers, reverse="A1"))


@pytest.mark.parametrize("analysis", [fr.alpha, fr.icc])
def test_a_range_of_named_columns_does_not_silently_take_in_an_id_or_an_age(analysis):
    answers = fr.simulate.items(60, 4, responses="likert").data.set_axis(["Ann", "Bob", "Cy", "Di"], axis=1)
    rng = np.random.default_rng(0)
    table = answers.assign(child=rng.permutation(60) + 1, age=rng.integers(18, 70, 60))
    with pytest.raises(fr.InputError, match=r"'child' .* numbers the rows.*Ann:Di"):
        analysis(table, items="Ann:child")
    notes = analysis(table, items=["Ann:Di", "age"]).notes
    assert any(note.serious and "'age' (" in note and "Ann:Di" in note for note in notes)
    assert "doubtful-items" not in note_codes(analysis(table, items="Ann:Di"))


def test_raters_rankings_are_no_row_numbers():
    rng = np.random.default_rng(0)
    ranks = pd.DataFrame(
        np.arange(30)[:, None] + rng.normal(0, 4, (30, 3)), columns=["Ann", "Bob", "Cy"]
    ).rank()
    assert fr.icc(ranks, items="Ann:Cy").estimate == fr.icc(ranks).estimate > 0.7


def test_a_testlets_only_item_is_no_stranger():
    names = ["MA1", "MA2", "MA3", "MB1", "MB2", "MC1"]
    assert fr.alpha(fr.simulate.items(200, 6, responses="likert").data.set_axis(names, axis=1)).notes == []
