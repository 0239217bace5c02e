"""Data read in blocks give the in-memory result, however they are stored and cut."""

import numpy as np
import pandas as pd
import pytest
from support import in_blocks, one_factor, peak_bytes

import fastrel as fr
from fastrel._load.items import load_items
from fastrel._options import ItemOptions
from fastrel._table import rows, source

N_PEOPLE = 3000
RESAMPLED = {"method": "bca", "n_resamples": 60, "rng": 5}
OPTIONS = [
    {"items": "q*", "reverse": "q1"} | RESAMPLED,
    {"items": "q*", "missing": "listwise", "where": {"arm": "b"}} | RESAMPLED,
    {"by": "arm", "weights": "w", "strata": "region", "cluster": "psu"} | RESAMPLED,
    {"key": {"x": ["q0", "-q1", "q2"], "y": "q2:q5"}, "by": "psu", "na": [5]},
]


def survey():
    frame = pd.DataFrame(one_factor(N_PEOPLE, 6, likert=True, missing=0.02)).add_prefix("q")
    row = np.arange(N_PEOPLE)
    remark = [f"remark {each}" if each > 2500 else None for each in row]
    return frame.assign(
        id=[f"P{each}" for each in row],
        arm=np.where(row % 3, "a", "b"),
        w=row % 5,
        region=row % 2,
        psu=row % 20,
        remark=remark,
    )


def figures(result):
    each = list(result.groups.values()) if hasattr(result, "groups") else [result]
    return np.array(
        [[one.n_people, one.n_complete, one.estimate, one.se, one.bias, *one.interval] for one in each]
    )


def stored(frame, form, folder):
    if form == "frame":
        return frame
    if form == "dask":
        return pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=7)
    if form == "folder":
        for part, (start, stop) in enumerate([(0, 11), (11, 1700), (1700, None)]):
            frame[start:stop].to_parquet(folder / f"part{part}.parquet", index=False)
        return folder
    getattr(frame, f"to_{form}")(path := folder / f"data.{form}", index=False)
    return path


@pytest.mark.parametrize("options", OPTIONS, ids=["reverse", "where", "design", "key"])
@pytest.mark.parametrize("form", ["csv", "parquet", "folder", "dask", "frame"])
def test_blocks_give_the_in_memory_result(form, options, tmp_path):
    expected, data = fr.alpha(survey(), **options), stored(survey(), form, tmp_path)
    for cells in (2000, 7001):
        with in_blocks(cells, 4 * cells):
            result = fr.alpha(data, **options)
        np.testing.assert_allclose(figures(result), figures(expected), rtol=1e-10, atol=1e-13)
        assert form == "folder" or result.notes == expected.notes


@pytest.mark.parametrize("analysis", ["split_halves", "best_split", "scale"])
def test_every_item_analysis_reads_blocks(analysis, tmp_path):
    call = getattr(fr, analysis)
    expected = call(survey(), items="q*", n_resamples=40).tidy()
    with in_blocks():
        result = call(stored(survey(), "parquet", tmp_path), items="q*", n_resamples=40)
    pd.testing.assert_frame_equal(result.tidy(), expected)


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("q3", "3 or 4", "'q3' has the text '3 or 4' in row 3,000"),
        ("q3", "inf", "'q3' has an infinite value"),
        ("q3", "-99", "'q3' holds -99"),
        ("q3", "9", "'q3' holds 9"),
    ],
)
def test_a_bad_value_in_the_last_block_is_named(column, value, words, tmp_path):
    frame = survey().drop(columns=["arm", "w", "region", "psu"]).astype(object)
    frame.loc[N_PEOPLE - 1, column] = value
    with in_blocks(), pytest.raises(fr.InputError, match=words):
        fr.alpha(stored(frame, "csv", tmp_path))


@pytest.mark.parametrize("last", [3, np.nan, -128, 300, 2.5, 0.1, 1e9 + 1])
def test_the_temporary_file_is_exact(last):
    table = one_factor(900, 3, likert=True, missing=0.1)
    table[-1, -1] = last
    spooled, picks = rows.collect(table.T, 10**9), np.array([899, 3, 3, 500])
    np.testing.assert_array_equal(spooled[:], table)
    np.testing.assert_array_equal(spooled[picks], table[picks])


@pytest.mark.parametrize("mode", ["r", "c"])
def test_a_memory_mapped_array_gives_the_in_memory_result(mode, tmp_path):
    scores = one_factor(N_PEOPLE, 6, missing=0.02)
    scores[:, 5] = np.arange(N_PEOPLE) % 12
    np.save(tmp_path / "scores.npy", scores)
    mapped = np.load(tmp_path / "scores.npy", mmap_mode=mode)
    if mode == "c":
        mapped[:50, 0] = scores[:50, 0] = 1.5
    options = {"by": 5, "reverse": [2]} | RESAMPLED
    expected = figures(fr.alpha(scores, **options))
    with in_blocks():
        np.testing.assert_allclose(figures(fr.alpha(mapped, **options)), expected, rtol=1e-10)


@pytest.mark.parametrize("as_frame", [False, True])
def test_a_large_input_is_not_copied(as_frame, monkeypatch):
    monkeypatch.setattr("fastrel._compute.passes._HOST_CELLS", 2**14)  # each core holds a slice
    scores = np.tile(one_factor(4000, 40, missing=0.01).astype(np.float32), (50, 1))
    scores[7] = np.nan
    data = pd.DataFrame(scores) if as_frame else scores
    fr.alpha(scores[:50])  # a process's first call also sets up the allocator
    peak, _ = peak_bytes(fr.alpha, data, items=range(1, 40), reverse=[3])
    assert peak < scores.nbytes / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"reverse": [0], "na": [5], "missing": "listwise"}, {"by": 6}, {"weights": 6}], ids=str
)
def test_an_array_on_a_gpu_stays_there(options, monkeypatch):
    import jax

    scores = np.column_stack([one_factor(400, 6, likert=True, missing=0.02) + 2, np.arange(400) % 2])
    options = {"items": range(6)} | options | RESAMPLED
    array, expected = jax.numpy.asarray(scores), figures(fr.alpha(scores, **options))

    def loaded():
        shared = {name: value for name, value in options.items() if name != "method"}
        return load_items(array, ItemOptions(**shared))[0][0].load().sample.rows

    assert not isinstance(loaded(), jax.Array)
    monkeypatch.setattr(source, "on_gpu", lambda data: isinstance(data, jax.Array))
    assert isinstance(loaded(), jax.Array)
    np.testing.assert_allclose(figures(fr.alpha(array, **options)), expected, rtol=1e-9)
    with pytest.raises(fr.InputError, match="holds 99"):
        fr.alpha(array.at[3, 2].set(99), items=range(6))
