"""Keys, reversing and groups."""

import json

import numpy as np
import pandas as pd
import pytest
from support import keys, one_factor, plain_alpha, real_file, slow

import fastrel as fr

FRAME = pd.DataFrame(one_factor(150, 6, likert=True, missing=0.03), columns=list("abcdef"))
SCALES = {"one": {"items": ["a", "b", "c"], "reverse": ["b"]}, "two": {"items": ["c", "d", "e", "f"]}}
TABLE = "scale,item,reverse\none,a,{0}\none,b,{1}\none,c,{0}\n" + "".join(f"two,{i},{{0}}\n" for i in "cdef")


def assert_scales(result):
    assert result.by == ["scale"]
    assert result["one"].estimate == pytest.approx(plain_alpha(FRAME[["a", "b", "c"]] * [1, -1, 1]))
    assert result["two"].estimate == pytest.approx(plain_alpha(FRAME[["c", "d", "e", "f"]]))


@pytest.mark.parametrize(
    "key",
    [
        SCALES,
        {"range": [1, 5], "missing_codes": [9], "scales": SCALES},
        {"survey.csv": {"scales": SCALES}},
        {"one": ["a", "-b", "c"], "two": "c:f"},
    ],
)
def test_every_shape_of_key_gives_the_same_scales(key, tmp_path):
    assert_scales(fr.alpha(FRAME, key=key))
    (path := tmp_path / "key.json").write_text(json.dumps(key))
    assert_scales(fr.alpha(FRAME, key=path))


@pytest.mark.parametrize("marks", [("", "x"), ("no", "Yes"), ("0", "1"), ("FALSE", "TRUE"), ("1", "-1")])
def test_a_key_may_be_a_table_with_any_marks_for_reversal(marks, tmp_path):
    (path := tmp_path / "key.csv").write_text(TABLE.format(*marks))
    assert_scales(fr.alpha(FRAME, key=path))


def test_reverse_adds_to_a_key():
    assert_scales(fr.alpha(FRAME, key={"one": "a:c", "two": "c:f"}, reverse="b"))


def test_the_file_name_picks_its_entry(tmp_path):
    FRAME.fillna(9).to_csv(path := tmp_path / "survey.csv", index=False)
    key = {"other.csv": {"scales": {"x": "a:b"}}, "survey.csv": {"missing_codes": [9], "scales": SCALES}}
    assert_scales(fr.alpha(path, key=key))
    with pytest.raises(fr.InputError, match="entries for other"):
        fr.alpha(FRAME, key=key)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"key": {"one": ["a", "z"]}}, "'z'"),
        ({"key": {"one": ["a"]}}, "Scale 'one' needs at least 2"),
        ({"key": {"one": {"items": "a:c", "reversed": "b"}}}, "field 'reversed'"),
        ({"key": {"one": {"items": "a:c", "reverse": "d"}}}, "reverses d"),
        ({"key": {"range": [1, 4], "scales": SCALES}}, "answer 5"),
        ({"key": ["a", "b"]}, "must map"),
        ({"key": "absent.json"}, "absent.json"),
        ({"key": SCALES, "items": "a:c"}, "already names"),
    ],
)
def test_bad_keys_are_refused(options, words):
    with pytest.raises(fr.InputError, match=words):
        fr.alpha(FRAME, **options)


def test_real_keys_match_pandas():
    for name, entry in keys().items():
        by = {"by": "wave"} if "panel" in name else {}
        result = fr.alpha(real_file(name), key=real_file("keys.json"), **by)
        frame = pd.read_csv(real_file(name)).replace(entry.get("missing_codes", []), np.nan)
        for label, scale in entry["scales"].items():
            signs = [-1 if item in scale["reverse"] else 1 for item in scale["items"]]
            rows = frame[frame.wave == 2] if by else frame
            found = result[(label, 2) if by else label]
            assert found.estimate == pytest.approx(plain_alpha(rows[scale["items"]] * signs), abs=1e-12)


@pytest.mark.parametrize(("limits", "ends"), [(None, 6), ((0, 7), 7)])
def test_reversing_uses_the_range_of_all_items_and_groups(limits, ends):
    frame = FRAME.assign(a=FRAME.a.clip(2, 3), high=FRAME.mean(axis=1) > 3.5).dropna()
    result = fr.scale(frame, reverse="a", by="high", scale_range=limits)
    means = {high: each.items["mean"]["a"] for high, each in result.groups.items()}
    assert means == pytest.approx((ends - frame.groupby("high").a.mean()).to_dict())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"missing": "listwise"},
        {"method": "jackknife"},
        {"method": "bca", "n_resamples": 50},
        {"parts": 2},
        {"weights": "w"},
        {"weights": "w", "missing": "listwise", "method": "bca", "n_resamples": 50},
    ],
    ids=str,
)
@pytest.mark.parametrize("likert", [True, slow(False)])
def test_many_groups_equal_separate_calls(options, likert):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(one_factor(1200, 5, likert=likert, missing=0.03), columns=list("abcde"))
    frame["g"] = rng.geometric(0.06, len(frame))
    frame.loc[frame.g == 1, "a"] *= -1
    frame.loc[frame.g == 2, "b"] = 3
    frame.loc[frame.g == 3, "c"] = np.nan
    frame.loc[frame.g == 4, "a":"e"] = (frame.loc[frame.g == 4, "a":"e"] > 2) * 1.0
    frame.loc[[5, 6], "a":"e"] = np.nan
    frame["w"] = rng.lognormal(size=len(frame))
    together = fr.alpha(frame, by="g", items="a:e", na=[], **options)
    for group in set(frame.g) - {3}:
        try:
            alone = fr.alpha(frame, where={"g": group}, items="a:e", na=[], **options)
        except fr.InputError:
            assert any(note.startswith(f"No result for g = {group}:") for note in together.notes)
            continue
        found = together[group]
        figures = [[each.estimate, each.se, each.bias, *each.interval] for each in (found, alone)]
        np.testing.assert_allclose(*figures, rtol=1e-7, atol=1e-10)
        assert (found.n_people, found.n_complete, found.binary) == (
            alone.n_people,
            alone.n_complete,
            alone.binary,
        )
        assert found.notes == alone.notes[:-1]  # the last is about the filter
    assert together[3].items == list("abde")


@pytest.mark.parametrize("missing", ["auto", "listwise", "ml"])
@pytest.mark.parametrize("call", [fr.alpha, fr.scale])
def test_each_form_drops_the_items_that_it_was_never_given(call, missing):
    frame = pd.DataFrame(one_factor(400, 6, missing=0.02), columns=list("abcdef"))
    frame["b"] *= -1
    frame["form"] = np.resize(list("ABCD"), 400)
    frame.loc[frame.form == "A", ["e", "f"]] = frame.loc[frame.form == "B", ["a", "b"]] = np.nan
    frame.loc[frame.form == "D", "b":"f"] = np.nan
    found = call(frame, by="form", items="a:f", reverse="b", missing=missing)
    for form, items, reverse in [("A", "a:d", ["b"]), ("B", "c:f", []), ("C", "a:f", ["b"])]:
        alone = call(frame[frame.form == form], items=items, reverse=reverse, missing=missing)
        assert (found[form].n_people, found[form].reversed) == (alone.n_people, reverse)
        assert (found[form].estimate, *found[form].interval) == pytest.approx(
            (alone.estimate, *alone.interval)
        )
    assert "Left out 2 items that nobody here answered: e and f." in found["A"].notes
    assert "form = D: Reliability needs at least 2 items" in found.notes[0]


@pytest.mark.parametrize("missing", [0, 0.05])
def test_the_shared_jackknife_is_the_engines(missing):
    scores = one_factor(90, 7, missing=missing)
    shared, own = fr.alpha(scores), fr.alpha(scores, parts=7)
    assert (*shared.interval, shared.se, shared.bias) == pytest.approx((*own.interval, own.se, own.bias))


@pytest.fixture(scope="module", params=[0, 0.05], ids=["complete", "gaps"])
def twenty_groups(request):
    """Return scores, each row's group, and each group's alpha and interval from a call of its own."""
    scores = one_factor(3000, 5, missing=request.param, likert=True)
    groups = np.random.default_rng(0).integers(20, size=3000)
    parts = [scores[groups == group] for group in range(20)]
    return scores, groups, [(plain_alpha(part), fr.alpha(part).interval) for part in parts]


@pytest.mark.parametrize(("step", "offset"), [(1, 122), (1, 123), (1, -129), (1, 2**24), (0.1, 0)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_threads_and_narrow_copies_change_nothing(order, step, offset, twenty_groups, monkeypatch):
    monkeypatch.setattr("fastrel._compute.passes._HOST_CELLS", 0)
    monkeypatch.setattr("fastrel._compute.passes._CELLS_WORTH_THREADS", 0)
    monkeypatch.setattr("fastrel._table.rows._CACHED_CELLS", 0)
    monkeypatch.setattr("fastrel._inference.statistic._CELLS_IN_A_STACK", 5000)
    scores, groups, expected = twenty_groups
    table = np.asarray(np.column_stack([scores * step + offset, groups]), order=order)
    assert fr.alpha(table[:, :5], na=[]).estimate == pytest.approx(plain_alpha(scores), abs=1e-12)
    found = fr.alpha(table, by=5, na=[])
    for group, (alpha, interval) in enumerate(expected):
        assert found[group].estimate == pytest.approx(alpha, abs=1e-12)
        assert found[group].interval == pytest.approx(interval, abs=1e-10)
