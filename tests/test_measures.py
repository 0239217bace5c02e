"""`fastrel.measures`: its figures against R and the single-measure calls, its band, input and output."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import command, command_json, peak_bytes, warnings_of

import fastrel as fr

LABELS = ["a", "b"] * 6
EFFECT = {"condition": LABELS, "contrast": ("a", "b")}


def scores(*shape, n_people=25, n_repeats=12, seed=0):
    """People differ in their level, and in the difference between even and odd trials."""
    rng = np.random.default_rng(seed)
    even = (np.arange(n_repeats) % 2 == 0).reshape(-1, *[1] * len(shape))
    level, effect = rng.normal(size=(2, n_people, 1, *shape))
    return level + effect * even + rng.exponential(size=(n_people, n_repeats, *shape))


def as_table(values):
    person, trial = np.indices(values.shape[:2]).reshape(2, -1)
    table = pd.DataFrame(values.reshape(len(person), -1)).add_prefix("m")
    return table.assign(person=person, trial=trial, kind=np.array(LABELS)[trial])


@pytest.mark.parametrize("kind", ["mean", "difference", "accuracy"])
def test_each_measure_has_the_figures_of_task(kind):
    values = scores(3)
    values = 1.0 * (values > -0.7) if kind == "accuracy" else values + 1e6
    values[np.random.default_rng(0).random(values.shape) < 0.15] = np.nan
    values[4, 1:, 2] = np.nan
    result = fr.measures(values, **EFFECT if kind == "difference" else {})
    for at in range(3):
        contrast = {"kind": ("a", "b")} if kind == "difference" else None
        trials = as_table(values).dropna(subset=f"m{at}")
        one = fr.task(trials, person="person", value=f"m{at}", contrast=contrast, split="exact")
        assert [result.estimate[at], *result.interval[:, at]] == pytest.approx([one.estimate, *one.interval])
        assert result.trials_for(0.95)[at] == one.trials_for(0.95)
    assert any("at least 24 of 25" in note.lower() for note in result.notes)


@pytest.mark.parametrize("n_sessions", [2, 4])
def test_each_measure_has_the_figures_of_icc(n_sessions):
    values = scores(3, n_repeats=n_sessions) + 0.4 * np.arange(n_sessions)[:, None]
    values[3, 1, 2] = np.nan
    result = fr.measures(values, repeats="sessions")
    for at in range(3):
        one = fr.icc(pd.DataFrame(values[..., at]).dropna(), method="jackknife")
        for name in ("ICC2", "ICC3"):
            found = [result.coefficients[name][at], *result.intervals[name][:, at]]
            assert found == pytest.approx([one.coefficients[name], *one.intervals[name]])


@pytest.mark.parametrize("repeats", ["trials", "sessions"])
def test_constant_and_empty_measures_are_counted_and_change_no_other(repeats):
    values = scores(6)
    masked = np.concatenate([values, np.full_like(values[..., :2], 0.1), np.nan * values[..., :1]], axis=-1)
    whole, result = (fr.measures(each, repeats=repeats) for each in (values, masked))
    np.testing.assert_allclose(result.band[:, :6], whole.band)
    assert np.isnan([result.estimate[6:], *result.band[:, 6:], *result.interval[:, 6:]]).all()
    assert not result.above(-1)[6:].any()
    assert (result.n_undefined, len(result.notes)) == (3, 1) and "3 measures" in result.notes[0]


@pytest.mark.parametrize("repeats", ["trials", "sessions"])
def test_teslas_give_what_femtoteslas_do(repeats):
    small, large = (fr.measures(unit * scores(5), repeats=repeats) for unit in (1e-15, 1))
    np.testing.assert_allclose([small.interval, small.band], [large.interval, large.band])


def test_copies_of_a_measure_do_not_widen_the_band_as_other_measures_do():
    values = scores(200, n_people=60)
    alone, copies, others = (fr.measures(each) for each in (values[..., :1], values[..., [0] * 200], values))
    assert copies.band[:, 0] == pytest.approx(alone.band[:, 0], abs=0.005)
    assert others.band[0, 0] < copies.band[0, 0] - 0.03
    assert np.all(others.band[0] <= others.interval[0]) and np.all(others.band[1] >= others.interval[1])
    assert np.array_equal(others.interval, fr.measures(values, rng=1, n_resamples=0).interval)


@pytest.mark.slow
@pytest.mark.parametrize(("repeats", "n_repeats", "error"), [("trials", 8, 1 / 8), ("sessions", 2, 1)])
def test_the_band_holds_all_measures_where_the_intervals_do_not(repeats, n_repeats, error):
    rng, truth, held = np.random.default_rng(1), 1 / (1 + error), []
    for _ in range(60):
        values = rng.exponential(size=(30, 1, 100)) + rng.normal(size=(30, n_repeats, 100))
        result = fr.measures(values, repeats=repeats, n_resamples=200)
        held.append([np.all((low < truth) & (truth < high)) for low, high in (result.band, result.interval)])
    by_band, by_intervals = np.mean(held, axis=0)
    assert by_band >= 0.9 and by_intervals < 0.2


def test_right_and_wrong_answers_that_agree_by_chance_are_not_called_reliable():
    values = np.random.default_rng(0).random((20, 2, 2000)) < 0.85
    result = fr.measures(values, repeats="sessions")
    assert np.nanmax(result.estimate) == 1 and not result.above(0.3).any()


def test_every_form_of_the_data_gives_the_same_maps(tmp_path):
    values = scores(2, 3)
    values[::2, 9:] = np.nan
    expected = fr.measures(values, **EFFECT)
    ragged = [each[: 9 if at % 2 == 0 else 12] for at, each in enumerate(values)]
    np.save(tmp_path / "a.npy", values)
    np.savez(tmp_path / "a.npz", data=values, condition=LABELS)
    for data, options in [
        (ragged, {"condition": [LABELS[: len(each)] for each in ragged]}),
        (np.asfortranarray(values), {"memory_mb": 0.02}),
        (np.ma.masked_greater(np.nan_to_num(values, nan=99), 98), {"condition": np.tile(LABELS, (25, 1))}),
        (tmp_path / "a.npy", {}),
        (tmp_path / "a.npz", {"condition": None}),
    ]:
        np.testing.assert_allclose(fr.measures(data, **EFFECT | options).band, expected.band)
    table = fr.measures(
        as_table(values).sample(frac=1, random_state=0), condition="kind", contrast=("a", "b")
    )
    np.testing.assert_allclose(table.band, expected.band.reshape(2, 6))
    assert table.above(0).index.tolist() == [f"m{at}" for at in range(6)] and "trial" in table.notes[0]


def test_a_tables_rows_meet_the_rules_of_every_analysis():
    values = scores(30)
    values[..., :20] = 0  # outside a mask
    table = as_table(values).drop(columns="kind")
    clean = fr.measures(table)
    assert not warnings_of(clean)
    for label in ("Mean", np.nan, table["person"].mean()):
        footed = pd.concat([table, table.mean().to_frame().T.assign(person=label)], ignore_index=True)
        result = fr.measures(footed, condition=[*LABELS * 25, ""], contrast=("a", "b"))
        np.testing.assert_allclose(result.band, fr.measures(values, **EFFECT).band)
        assert any("Left out 1 row" in note for note in result.notes)
    with pytest.raises(fr.InputError, match=r"more than once.*Remove the copies\.$"):
        fr.measures(pd.concat([table, table]))
    copied = fr.measures(pd.concat([table, table[:12].assign(person=99)]))
    assert copied.notes[0].serious and "People 0 and 99 have the same values" in copied.notes[0]


def test_rows_that_are_alike_at_the_ceiling_are_no_copies():
    rng = np.random.default_rng(0)
    correct = rng.random((300, 12, 3)) < 1 - 0.3 * (rng.random((300, 1, 1)) < 0.1)
    assert not warnings_of(fr.measures(as_table(correct)))


def test_a_mark_in_percent_is_refused():
    with pytest.raises(fr.InputError, match="from -1 to 1, not 60"):
        fr.measures(scores(2)).above(60)


def test_a_tables_sessions_are_matched_by_their_labels():
    values = scores(4, n_repeats=3)
    table = as_table(values).rename(columns={"trial": "visit"}).iloc[:0:-1]
    values[0, 0] = np.nan
    expected = fr.measures(values, repeats="sessions").estimate
    np.testing.assert_allclose(fr.measures(table, session="visit", items="m*").estimate, expected)
    with pytest.raises(fr.InputError, match=r"duplicate rows for session .* each person and session\.$"):
        fr.measures(pd.concat([table, table[:1]], ignore_index=True), repeats="sessions")


def test_an_xarray_keeps_its_coordinates_in_any_order_of_dimensions():
    xarray = pytest.importorskip("xarray")
    values, coordinates = scores(2, 3), {"channel": ["Cz", "Pz"], "time": [0.1, 0.2, 0.3]}
    data = xarray.DataArray(
        values, coordinates | {"kind": ("trial", LABELS)}, ["subject", "trial", *coordinates]
    )
    result = fr.measures(
        data.transpose("channel", "trial", "time", "subject"), condition="kind", contrast=("a", "b")
    )
    expected = fr.measures(values, **EFFECT)
    assert result.band.sel(limit="low", channel="Pz", time=0.3) == pytest.approx(expected.band[0, 1, 2])
    assert result.above(0).dims == result.trials_needed.dims == ("channel", "time")
    assert result.tidy().iloc[-1][["channel", "time"]].tolist() == ["Pz", 0.3]
    np.testing.assert_allclose(result.to_dict()["estimate"], expected.estimate)


def test_mne_epochs_give_the_maps_of_their_array():
    mne = pytest.importorskip("mne")
    values, info = scores(2, 5), mne.create_info(["Cz", "Pz"], 100, "eeg")
    events = np.column_stack([10 * np.arange(12), np.zeros(12, int), 1 + np.arange(12) % 2])
    everyone = [mne.EpochsArray(1e-6 * each, info, events, verbose=False) for each in values]
    everyone[0].drop([3], verbose=False)
    values[0, 3] = np.nan
    condition = [each.events[:, 2] for each in everyone]
    result = fr.measures([each.get_data() for each in everyone], condition=condition, contrast=(1, 2))
    np.testing.assert_allclose(result.band, fr.measures(values, **EFFECT).band)


def test_nifti_images_go_through_nilearn_and_back():
    maskers, nibabel = pytest.importorskip("nilearn.maskers"), pytest.importorskip("nibabel")
    values, inside = scores(3, 4, 2, n_repeats=2), np.arange(24).reshape(3, 4, 2) % 5 > 0
    masker = maskers.NiftiMasker(
        nibabel.Nifti1Image(inside.astype("uint8"), np.eye(4)), standardize=None
    ).fit()
    images = [nibabel.Nifti1Image(np.moveaxis(each, 0, -1), np.eye(4)) for each in values]
    result = fr.measures([masker.transform(each) for each in images], repeats="sessions")
    expected = np.where(inside, fr.measures(values, repeats="sessions").estimate, 0)
    np.testing.assert_allclose(masker.inverse_transform(result.estimate).get_fdata(), expected, atol=1e-6)


def test_a_file_is_read_in_tiles(tmp_path):
    np.save(tmp_path / "large.npy", np.tile(scores(500, n_repeats=100).astype("float32"), 16))
    peak, result = peak_bytes(fr.measures, tmp_path / "large.npy", memory_mb=2, n_resamples=100)
    assert peak < (tmp_path / "large.npy").stat().st_size / 2
    np.testing.assert_allclose(result.band[:, :500], result.band[:, -500:])


@pytest.mark.parametrize(
    ("shape", "drawn"), [((), "lines"), ((30,), "lines"), ((4, 5), "collections"), ((2, 3, 4), "patches")]
)
def test_every_shape_of_map_prints_briefly_and_plots(shape, drawn):
    result = fr.measures(scores(*shape))
    assert len(str(result).splitlines()) <= 10
    assert getattr(result.plot(Figure().add_subplot()), drawn)
    assert (
        result.tidy()["estimate"].tolist()
        == result.estimates["estimate"].tolist()
        == np.ravel(result.estimate).tolist()
    )
    assert f"was {np.median(result.estimate):.2f}" in result.view().methods


def test_the_command_reads_and_writes_arrays(tmp_path):
    np.save(data := tmp_path / "in.npy", values := scores(2, 3))
    start = ["measures", data, "--condition", ",".join(LABELS), "--contrast", "a,b"]
    printed = command_json(*start, "--maps", tmp_path / "out.npz", "--csv", tmp_path / "out.csv")
    expected = fr.measures(values, **EFFECT)
    with np.load(tmp_path / "out.npz") as maps:
        np.testing.assert_allclose(maps["band"], expected.band)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["band_low"], expected.band[0].ravel())
    np.testing.assert_allclose(printed["interval"], expected.interval)
    command(*start, "--maps", tmp_path / "out.npy", "--report", tmp_path / "out.html")
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected.estimate)
    assert "split-half" in (tmp_path / "out.html").read_text()
    assert "overwrite an input" in command(*start, "--maps", data).stderr


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (
            [*scores(4), scores(5)[0]],
            {},
            r"Person 26 has the shape \(12, 5\), but \(any number, 4\) is expected",
        ),
        (scores(4, n_people=2), {}, r"shape \(2, 12, 4\), but \(people, trials, measures"),
        (scores(2, n_repeats=90), {"repeats": "sessions"}, r"shape \(25, 90, 2\).*more sessions than people"),
        (scores(12, n_repeats=5), EFFECT, r"shape \(25, 5, 12\).*`condition` has the shape \(25, 12\)"),
        ([*scores(4), scores(4)[0, :3]], {"repeats": "sessions"}, "from 3 to 12 sessions"),
        (np.arange(9.0), {}, r"shape \(9,\)"),
        ([], {}, r"shape \(0, 0\)"),
        (scores(4), EFFECT | {"contrast": ("a", "c")}, "has a and b, not 'c'"),
        (scores(4), {"contrast": ("a", "b")}, "each trial's label"),
        (np.where(scores(4) > 5, -np.inf, 1), {}, "infinite"),
        (np.ones((9, 4, 2)), {}, "No measure has a reliability"),
        (scores(4).astype(complex), {}, "real numbers"),
        (as_table(scores(2)).drop(columns="person"), {}, "Name who did it in `person`"),
        ("absent.npy", {}, "No such file"),
    ],
)
def test_refusals_name_the_cause(data, options, message):
    with pytest.raises(fr.InputError, match=message):
        fr.measures(data, **options)


def test_two_trials_may_be_sessions():
    (note,) = fr.measures(scores(4, n_repeats=2)).notes
    assert note.serious and note.ways_on[0].options == {"repeats": "sessions"}
