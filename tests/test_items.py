"""The refusals and notes between a table and its item scores."""

import numpy as np
import pandas as pd
import pytest
from support import command, notes_text, one_factor, plain_alpha, real_file, refusal

import fastrel as fr


def answers(n_people=120, n_items=6, **how):
    scores = one_factor(n_people, n_items, **{"likert": True} | how)
    return pd.DataFrame(scores, columns=[f"q{item + 1}" for item in range(n_items)])


def message_of(data, **options):
    return str(refusal(fr.alpha, data, **options))


def notes(data, **options):
    return notes_text(fr.alpha(data, **options))


def with_cells(frame, name, rows, value):
    frame = frame.copy()
    frame.loc[rows, name] = value
    return frame


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (answers()[["q1"]], {}, ["at least 2 items", "q1"]),
        (answers(2), {}, ["at least 3 people"]),
        (answers(8, missing=0.5), {"missing": "listwise"}, ["incomplete", "pairwise"]),
        (np.zeros((3, 1_000_001)), {}, ["1,000,001 items", "Choose fewer"]),
        (answers() * 0 + 0.1, {}, ["no variance"]),
        (answers().assign(q2=lambda x: 6 - x.q1), {"items": ["q1", "q2"]}, ["no variance", "reverse"]),
        (answers().assign(q2=np.nan), {"items": "q*"}, ["Nobody answered 'q2'"]),
        (with_cells(answers(), "q2", slice(1, None), np.nan), {}, ["Fewer than 2", "q2"]),
        (with_cells(answers(), "q3", 5, np.inf), {}, ["q3", "infinite"]),
        (with_cells(answers(), "q3", 5, -1e300).to_numpy(), {}, ["Column 2", "-1e+300"]),
        (answers(), {"items": ["q1", "q9"]}, ["q9"]),
        (answers(), {"items": "q1:q3", "reverse": "q5"}, ["reverses q5"]),
        (answers(), {"scale_range": (1, 4)}, ["answer 5", "1 to 4"]),
        (answers(), {"scale_range": (5, 1)}, ["lowest and a highest"]),
        (answers().assign(w=1.0), {"items": ["q1", "q2", "w"], "weights": "w"}, ["cannot be an item"]),
        (answers().assign(q6=["Never", "Often"] * 60), {}, ["q6", "levels"]),
    ],
)
def test_refusals_name_the_cause(data, options, words):
    message = message_of(data, **options)
    assert all(word in message for word in words), message


@pytest.mark.parametrize("code", [-99, -9, -1, 8, 9, 99, 999, 55])
@pytest.mark.parametrize("rows", [[7], [3, 20, 41, 77]])
def test_a_code_among_ratings_is_refused_until_declared(code, rows):
    coded = with_cells(answers(), "q4", rows, code)
    assert message_of(coded).startswith(f"'q4' holds {code},")
    assert f"holds {code}," in message_of(coded.to_numpy())
    assert fr.alpha(coded, na=[code]).estimate == pytest.approx(plain_alpha(coded.replace(code, np.nan)))
    assert fr.alpha(coded, na=[]).estimate == pytest.approx(plain_alpha(coded))


def test_declaring_one_code_does_not_excuse_another():
    coded = with_cells(with_cells(answers(), "q4", [1, 2], -99), "q5", [9], 999)
    assert "na=[-99, 999]" in message_of(coded, na=[-99])
    assert fr.alpha(coded, na=[-99], scale_range=(1, 999)).n_people == 120


@pytest.mark.parametrize(("scale", "code"), [(1, -99), (1, 999), (100, -1), (100, -999), (100, 99999)])
def test_a_code_among_measurements_is_refused(scale, code):
    assert f"holds {code}," in message_of(with_cells((answers(likert=False) + 8) * scale, "q1", [4], code))


def test_a_code_among_ratings_is_found_beside_a_slider():
    mixed = with_cells(answers(), "q1", [4], 99).assign(q6=np.arange(120) % 101)
    assert message_of(mixed, items="q*").startswith("'q1' holds 99")


ORDINARY = {
    "counts": lambda z, rng: rng.poisson(np.exp(0.3 + 0.5 * z)),
    "overdispersed counts": lambda z, rng: rng.poisson(np.exp(z)),
    "counts with unlike means": lambda z, rng: rng.poisson(np.exp(np.linspace(-1, 3, z.shape[1]) + 0.3 * z)),
    "response times": lambda z, _: np.exp(6.3 + 0.4 * z).round(),
    "skewed symptoms": lambda z, _: np.digitize(z, [0.9, 1.7, 2.3]),
    "a ceiling": lambda z, _: 9 - np.digitize(z, np.linspace(0.2, 3.5, 8)),
    "bipolar": lambda z, _: np.clip((z + 1.5).round(), -3, 3),
    "no midpoint": lambda z, _: np.array([-2, -1, 1, 2])[np.digitize(z, [-2, -1.2, 0.5])],
    "continuous": lambda z, _: z,
    "sliders": lambda z, _: np.clip((70 + 25 * z).round(), 0, 99),
    "steps of 25": lambda z, _: 25 * np.clip((z + 1).round(), 0, 4),
    "near 100": lambda z, _: np.clip((z + 97).round(), 90, 99),
    "binary and Likert": lambda z, _: np.column_stack([z[:, 2:] > 0, np.clip((z[:, :2] + 5).round(), 1, 7)]),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_data_are_not_refused(kind):
    for seed, n_people in enumerate([25, 60, 200, 1500] * 5):
        scores = ORDINARY[kind](one_factor(n_people, 5 + seed % 7, seed=seed), np.random.default_rng(seed))
        frame = pd.DataFrame(scores).add_prefix("item")
        assert fr.alpha(frame).estimate == pytest.approx(plain_alpha(scores))


@pytest.mark.parametrize("name", ["age", "Age (years)", "height", "q7"])
def test_a_column_on_another_scale_is_refused_unless_named(name):
    frame = answers().assign(**{name: np.arange(120) * 7 % 50 + 18})
    message = message_of(frame)
    assert message.startswith(f"{name!r} (18 to 67)")
    assert "items=['q1:q6']" in message
    assert fr.alpha(frame, items=list(frame)).n_items == fr.alpha(frame.to_numpy()).n_items == 7


def test_a_file_without_a_header_is_checked_too(tmp_path):
    answers().assign(age=np.arange(120) * 7 % 50 + 18).to_csv(
        tmp_path / "bare.csv", header=False, index=False
    )
    assert message_of(tmp_path / "bare.csv").startswith("6 (18 to 67)")


def test_ids_text_dates_and_empty_columns_are_left_out_and_named():
    extras = {
        "ResponseId": [f"R_{row}" for row in range(120)],
        "school_id": [4, 5] * 60,
        "comment": [f"thanks {row}" if row % 9 == 0 else None for row in range(120)],
        "city": ["Oslo", "Lima", "Pune"] * 40,
        "start": pd.date_range("2024-01-01", periods=120),
        "unused": np.nan,
    }
    frame = answers().assign(**extras)
    frame.insert(0, "nr", range(101, 221))
    result = fr.alpha(frame)
    assert result.items == list(answers())
    assert all(name in notes_text(result) for name in ["nr", *extras])


def test_columns_with_another_role_are_not_items():
    frame = answers().assign(q_site=[1, 2] * 60, q_arm=[1, 1, 2] * 40, q_weight=1.5)
    for items in (None, "q*"):
        result = fr.alpha(frame, items=items, by="q_site", where={"q_arm": 1}, weights="q_weight")
        assert result[1].items == list(answers())


@pytest.mark.parametrize("ids", [np.arange(120) // 2, [f"P{row // 2}" for row in range(120)]])
def test_a_repeating_id_is_refused_until_groups_or_clusters_explain_it(ids):
    frame = answers().assign(participant=ids, wave=[1, 2] * 60)
    message = message_of(frame, items="q*")
    assert all(word in message for word in ["60 people", "by='wave'", "cluster='participant'"])
    assert fr.alpha(frame, where={"wave": 1}).n_people == 60
    assert fr.alpha(frame, items="q*", cluster="participant").design_df == 59
    assert "120 rows come from 60 people" in notes(frame, items="q*", cluster="participant")
    assert "repeats" not in notes(frame, items="q*", cluster="participant", by="wave")
    assert "repeats" not in notes(frame, by="wave")
    assert "cluster='participant'" in message_of(frame.assign(wave=[1] * 60 + [2] * 60), by="wave")


def test_blank_ids_are_not_repeats():
    assert (
        fr.alpha(answers().assign(id=[None, "", *[f"P{row}" for row in range(116)], None, ""])).n_people
        == 120
    )


def test_rows_that_the_filter_drops_are_not_checked():
    frame = with_cells(with_cells(answers().astype(object), "q1", 0, "test"), "q2", 1, 999)
    result = fr.alpha(frame.assign(real=np.arange(120) > 1), where={"real": True})
    assert result.estimate == pytest.approx(plain_alpha(answers()[2:]))


def test_rows_of_zero_weight_are_not_people():
    frame = answers().assign(w=np.arange(120) % 4)
    result, expected = fr.alpha(frame, weights="w"), fr.alpha(frame[frame.w > 0], weights="w")
    assert (result.n_people, result.interval) == (90, pytest.approx(expected.interval))
    assert "30 rows with a weight of 0" in notes_text(result)


def test_dropped_rows_are_counted():
    frame = with_cells(answers(missing=0.15), slice(None), [0, 1], np.nan)
    n_incomplete = 118 - len(frame.dropna())
    assert "2 rows with no answers" in notes(frame)
    assert "fully answered scale" in notes(frame)
    assert f"{n_incomplete} incomplete rows" in notes(frame, missing="listwise")
    assert "fully answered" not in notes(answers(missing=0.05))


@pytest.mark.parametrize("flipped", [["q3"], ["q2", "q7"], ["q1", "q4", "q5", "q8"]])
def test_suspects_do_not_depend_on_column_order(flipped):
    frame = answers(300, 8)
    frame[flipped] = 6 - frame[flipped]
    named = set()
    for seed in range(6):
        (note,) = (
            n for n in fr.alpha(frame.sample(frac=1, axis=1, random_state=seed)).notes if "against" in n
        )
        named.add(frozenset(name for name in frame if name in note))
    assert named in ({frozenset(flipped)}, {frozenset(frame) - set(flipped)} if len(flipped) == 4 else None)
    assert fr.alpha(frame, reverse=flipped, scale_range=(1, 5)).notes == []
    (note,) = fr.alpha(frame, reverse=flipped).notes
    assert "the answers given, 1 to 5" in note


def test_a_reversed_item_is_found_in_a_long_scale():
    scores = one_factor(300, 450)
    scores[:, 17] *= -1
    assert notes(scores).startswith("17 runs against")


def test_an_item_reversed_twice_is_named():
    assert "q2 may have been reversed twice" in notes(answers(), reverse="q2")


def test_a_constant_item_is_named_with_the_alpha_without_it():
    frame = answers(likert=False).assign(q3=0.1)
    assert (
        f"q3. It stays in the scale; without it alpha is {plain_alpha(frame.drop(columns='q3')):.3f}"
        in notes(frame)
    )


def test_a_pairwise_alpha_over_one_is_flagged_and_not_clipped():
    wide, narrow = np.linspace(-3, 3, 10), np.linspace(-0.1, 0.1, 30)
    frame = pd.DataFrame({"a": [*wide, *narrow, *narrow * np.nan], "b": [*wide, *narrow * np.nan, *narrow]})
    result = fr.alpha(frame)
    assert result.estimate == pytest.approx(plain_alpha(frame))
    assert result.estimate > 1
    assert all(word in result.notes[0] for word in ["indefinite", "do not report", "listwise"])


@pytest.mark.parametrize(("n_people", "missing"), [(80, 0), (80, 0.05), (5000, 0), (5000, 0.05)])
def test_one_wild_answer_is_named(n_people, missing):
    times = with_cells((answers(n_people, likert=False, missing=missing) * 50 + 600).round(), "q2", 40, 31000)
    assert "31000 in 'q2'" in notes(times) and "na=[31000]" in notes(times)
    assert "far beyond" not in notes(times, na=[31000])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float16", "float32", "Int64", "category", "str"])
def test_number_types_agree(dtype):
    frame = answers().astype(int)
    expected = fr.alpha(frame, reverse="q1")
    assert fr.alpha(frame.astype(dtype), reverse="q1").interval == pytest.approx(expected.interval, abs=1e-12)


def test_the_data_are_not_changed():
    scores = one_factor(missing=0.1)
    before = scores.copy()
    fr.alpha(scores, reverse=[1])
    np.testing.assert_array_equal(scores, before)


def test_real_files_are_accepted_or_refused_as_they_should_be():
    done = command("alpha", real_file("bfi.csv"))
    assert done.exit_code == 2
    assert all(word in done.stderr for word in ["age", "gender", "education", "--items A1:O5"])
    assert fr.alpha(real_file("hsns_dd22.csv.gz")).n_complete == 50_487
    assert fr.alpha(real_file("ecr36.csv.gz")).n_complete == 46_610
    assert "na=[7, 9]" in message_of(real_file("nhanes_2017_phq9.csv"), items="DPQ*")
    assert "295 people" in message_of(real_file("pospsy_panel.csv"), items="cesd*")


def test_advice_on_codes_keeps_those_given_as_one_string():
    frame = answers()
    frame.loc[:3, "q1"], frame.loc[:3, "q2"], frame.loc[:3, "q3"] = -8, -9, 99
    assert "na=['-8', '-9', 99]" in message_of(frame, na="-8,-9")


@pytest.mark.parametrize("unusable", [{"scale_range": (1, 5)}, {"levels": ["low", "high"]}])
def test_options_about_answers_are_refused_with_a_covariance_matrix(unusable):
    assert "each person's answers" in message_of(answers().cov(), covariance=True, n_people=120, **unusable)


def test_labels_on_the_end_points_are_not_advised_as_missing():
    frame, levels = answers(), ["1 - Never", "2", "3", "4", "5 - Always"]
    labelled = frame.map(lambda answer: levels[int(answer) - 1])
    message = message_of(labelled)
    assert "`levels`" in message
    assert "na=" not in message
    assert fr.alpha(labelled, levels=levels).estimate == pytest.approx(plain_alpha(frame))
    bare = message_of(labelled.replace({"1 - Never": "Never", "5 - Always": "Always"}))
    assert bare.index("`levels`") < bare.index("na=")


def test_a_named_index_counts_as_columns_but_not_as_items():
    frame = answers().assign(id=np.arange(120) // 2, wave=np.arange(120) % 2)
    assert "by='wave'" in message_of(frame.set_index(["id", "wave"]))
    assert len(fr.alpha(frame.set_index(["id", "wave"]), by="wave")) == 2
    plain = answers().rename_axis("code")
    assert fr.alpha(plain).items == list(plain) == list(answers())
    matrix = plain.cov().rename_axis("item")
    assert fr.alpha(matrix, covariance=True, n_people=120).estimate == pytest.approx(plain_alpha(plain))


def test_tasks_and_panels_can_name_index_levels():
    rng = np.random.default_rng(0)
    person, trial = np.divmod(np.arange(400), 20)
    trials = pd.DataFrame({"person": person, "trial": trial, "rt": rng.normal(500 + 5 * person, 30)})
    how = {"person": "person", "value": "rt", "order": "trial", "split": "odd-even"}
    assert fr.task(trials.set_index(["person", "trial"]), **how).estimate == fr.task(trials, **how).estimate
    waves = answers(300).assign(who=np.arange(300) // 3, when=np.arange(300) % 3).rename_axis("code")
    how = {"person": "who", "wave": "when", "n_resamples": 0}
    indexed = fr.panel(waves.set_index(["who", "when"], append=True), **how)
    pd.testing.assert_frame_equal(indexed.tidy(), fr.panel(waves.reset_index(drop=True), **how).tidy())


@pytest.mark.parametrize("missing", [0, 0.02])
def test_derived_columns_are_noted(missing):
    frame = answers(missing=missing)
    assert "seems to be" not in notes(frame)
    assert "q_all seems to be the mean" in notes(frame.assign(q_all=frame.mean(axis=1)), items="q*")
    assert "q7 seems to be a copy of q1" in notes(frame.assign(q7=frame["q1"]))


def test_pandas_habits_get_the_right_form():
    frame = answers().assign(arm=np.arange(120) % 2)
    assert "must be a dict" in message_of(frame, where=frame["arm"] == 1)
    assert "by='arm'" in message_of(frame, by=frame["arm"])


@pytest.mark.parametrize("matrix", [answers().cov(), answers().corr().reset_index()])
def test_a_matrix_is_not_taken_for_people(matrix):
    assert "covariance=True" in message_of(matrix)


def test_cells_blanked_by_na_are_counted(csv_of):
    frame = answers().astype({"q2": object})
    frame.loc[:2, "q1"], frame.loc[0, "q2"], frame.loc[1, "q2"], frame.loc[0, "q3"] = -9, "?", "", np.nan
    path = csv_of(frame)
    assert "Took 4 cells" in notes(frame, na=[-9, "?"])
    assert "Took 4 cells" in fr.read(path, na=[-9, "?"]).attrs["notes"][0]


def test_a_dask_frame_without_rows_is_refused():
    dask = pytest.importorskip("dask.dataframe")
    assert "no rows" in message_of(dask.from_pandas(answers().iloc[:0]))
