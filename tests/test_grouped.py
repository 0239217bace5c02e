"""The one table, notes and headcount of a call with `by` or `key`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import one_factor, unwrapped

import fastrel as fr

KEY = {"one": ["a", "b", "c"], "two": ["d", "e", "f"]}


@pytest.fixture
def answers():
    return pd.DataFrame(one_factor(300, 6), columns=list("abcdef")).assign(site=np.arange(300) % 3)


def test_people_count_once_however_many_scales_they_answer(answers):
    answers.loc[:49, KEY["one"]] = answers.loc[40:99, KEY["two"]] = np.nan
    assert fr.alpha(answers, key=KEY).n_people == fr.alpha(answers, key=KEY, by="site").n_people == 290
    assert fr.alpha(answers, by="site").n_people == 290


def test_the_printout_has_a_line_for_each_result_and_names_the_items(answers):
    result = fr.scale(answers, key=KEY, by="site")
    lines = [line.split() for line in str(result).splitlines()]
    for (scale, site), each in result.groups.items():
        (line,) = [line for line in lines if line[:2] == [scale, str(site)]]
        assert {f"{each.coefficients[name]:.3f}" for name in ("alpha", "omega")} <= set(line)
    assert "scale = two. Items: d, e and f." in str(result)


def test_many_key_figures_go_down_the_table(answers):
    result = fr.scale(answers.round(), by="site", ordinal=True)
    names = [row[2] for row in result.view().blocks[0].rows[:4]]
    assert names == ["categorical omega", "alpha", "ordinal alpha", "SEM"]


def test_each_note_appears_once_with_the_groups_it_is_about(answers):
    answers.loc[answers["site"] < 2, "a"] = 1.0
    result = fr.scale(answers, key={"one": ["a", "b", "c", "d"], "pair": ["e", "f"]}, by="site")
    own = {note for each in result.groups.values() for note in each.notes}
    assert sorted(note.split(": ", 1)[1] for note in result.notes) == sorted(own)
    assert "scale = pair: Omega needs at least three items that vary." in result.notes
    assert any(note.startswith("scale = one, site = 0; scale = one, site = 1: ") for note in result.notes)


def test_tidy_keeps_a_group_column_named_like_a_figure(answers):
    result = fr.alpha(answers.rename(columns={"site": "method"}), by="method")
    assert result.tidy()["method (group)"].tolist() == [0, 1, 2]
    assert result.tidy()["estimate"].tolist() == [result[site].estimate for site in range(3)]


def test_an_unknown_label_lists_the_known_ones(answers):
    with pytest.raises(KeyError, match="'one' and 'two'"):
        fr.alpha(answers, key=KEY)["three"]


def test_a_shared_warning_is_printed_once_and_keeps_its_way_on():
    groups = {
        name: replace(
            fr.alpha(fr.simulate.items(200, 4).data),
            notes=[
                fr.Note("against", f"{item} correlates {r}.", fr.WayOn("Pass", reverse=[item]), serious=True)
            ],
        )
        for name, item, r in (("a", "Q1", -0.3), ("b", "Q1", -0.4), ("c", "Q2", -0.3))
    }
    notes = [note.about(f"g = {name}") for name, each in groups.items() for note in each.notes]
    shown = fr.GroupedResult(by=["g"], groups=groups, n_people=600, notes=notes).view().notes
    assert shown == [
        "g = a: Q1 correlates -0.3. Likewise for g = b. Pass reverse=['Q1'].",
        "g = c: Q2 correlates -0.3. Pass reverse=['Q2'].",
    ]
    assert [note.ways_on[0].options for note in shown] == [{"reverse": ["Q1"]}, {"reverse": ["Q2"]}]


def test_a_note_that_many_groups_share_is_printed_once():
    frame = pd.DataFrame(one_factor(2000, 4)).assign(school=np.arange(2000) % 10)
    frame.loc[np.random.default_rng(0).random(2000) < 0.1, [0, 1, 2, 3]] = np.nan
    result = fr.alpha(frame, by="school")
    assert sum(note.code == "empty-rows" for note in result.notes) > 3
    assert unwrapped(result).count("with no answers") == 1
