"""The operations on strings' bytes give what plain Python gives."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fastrel as fr
from fastrel._read import strings
from fastrel._read.cells import MISSING_SPELLINGS

CELLS = st.one_of(
    st.sampled_from("12345"),
    st.sampled_from(sorted(MISSING_SPELLINGS)),
    st.text("019.,- \t\xa0éa", max_size=3),
)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(CELLS, min_size=1), st.lists(CELLS))
@example([""], [])
@example(["1", "2", ""], ["x"])
@example(["1"] * 400 + [f"{n:03}" for n in range(300)], [])
def test_each_operation_on_a_slice_of_an_array(texts, around):
    cells = pa.array(around + texts + around, pa.large_string())[len(around) : len(around) + len(texts)]
    assert strings.trimmed(cells).to_pylist() == [text.strip() for text in texts]
    assert strings.marks_swapped(cells).to_pylist() == [text.translate({44: ".", 46: ","}) for text in texts]
    given = strings.without(cells, pa.array(sorted(MISSING_SPELLINGS), cells.type))
    assert given.to_pylist() == [None if text in MISSING_SPELLINGS else text for text in texts]
    odd = [at for at, text in enumerate(map(str.encode, texts)) if len(text) > 2 or text[:-1] == b"0"]
    assert strings.padded_or_longer(cells, 2).tolist() == odd
    coded = strings.encoded(cells)
    assert coded.to_pylist() == texts
    assert sorted(coded.dictionary.to_pylist()) == sorted(set(texts))


def test_no_spelling_of_a_missing_cell_ends_in_a_digit():
    assert not any(spelling[-1:].isdigit() for spelling in MISSING_SPELLINGS)


@pytest.mark.parametrize("threshold", ["_FEWEST_ENCODED", "_CELLS_KEPT_PLAIN"])
@pytest.mark.parametrize("late", ["3", "", "NA", "2.5", " 4 ", "03", "oops", "TRUE"])
def test_columns_kept_as_codes_are_read_as_others_are(tmp_path, monkeypatch, late, threshold):
    rng = np.random.default_rng(0)
    kinds = {
        "rating": list("12345"),
        "tens": ["10", "20", "5"],
        "truth": ["TRUE", "false"],
        "word": ["a", "é"],
    }
    table = pd.DataFrame({name: [*rng.choice(cells, 1999), late] for name, cells in kinds.items()})
    table.to_csv(path := tmp_path / "data.csv", index=False)
    monkeypatch.setattr("fastrel._read.delimited.BLOCK_BYTES", 8000)
    plain = fr.read(path)
    monkeypatch.setattr(f"fastrel._read.delimited.{threshold}", 100)
    pd.testing.assert_frame_equal(fr.read(path), plain)
