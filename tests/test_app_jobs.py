"""What the page's document does with its settings, without a browser."""

import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pyreadstat
import pytest
from support import command, shell_words

import fastrel as fr
from fastrel._app import sources
from fastrel._app.document import Document
from fastrel._app.forms import controls_of, form_of, offered
from fastrel._app.server import html_of
from fastrel._messages import shell_word
from fastrel._report.document import python_call

AWKWARD = ["calm, mostly", "it's", '"quoted", too', "a=b", "Q*", "-minus"]
ANSWERS = fr.simulate.items(300, 6, responses="likert").data.astype(int)
LABELS = ["Never", "Rarely", "Sometimes", "Often", "Always"]
EXAMPLES = [name for name, each in offered().items() if form_of(each).example]


class User:
    """Each action waits for the work that follows it, and returns the current section's job."""

    def __init__(self, folder):
        self.document = Document(str(folder))

    def __getattr__(self, name):
        def act(*arguments):
            self.document.act(self.document.current, name, *arguments)
            return self.settled()

        return act

    def settled(self):
        self.document.refresh()
        self.document._worker.submit(int).result()
        self.html = html_of("page", self.document, "token").decode()  # every state must be fit to show
        return self.document.jobs.get(self.document.current)

    def open(self, kind="any", **files):
        """Each file by its name, with a double underscore for the point."""
        contents = {
            name.replace("__", "."): each.to_csv(index=False).encode() if hasattr(each, "to_csv") else each
            for name, each in files.items()
        }
        uploads = sources.uploaded(
            [(name, io.BytesIO(each)) for name, each in contents.items()], self.document.folder
        )
        self.document.open_uploads(self.document.current, kind, uploads)
        return self.settled()

    def press(self, job, message, words=""):
        return self.follow(job.id, next(way for caption, way in message.buttons.items() if words in caption))

    def download(self, kind):
        return self.document.download(self.document.current, kind).result()

    def controls(self):
        section = self.document.current
        folders = controls_of(section, self.document.contents_of(section))
        return {each.name: each for controls in folders.values() for each in controls}


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setattr("fastrel._app.jobs.picture", lambda *_: b"figures take most of the time")
    return User(tmp_path)


def assert_repeats(user, monkeypatch, in_a_shell=False):
    """By the saved file, the command and the call."""
    job = user.settled()
    monkeypatch.chdir(Path(job.sources[0].path).parent)
    for kind in ("paper", "key"):
        name, contents = user.download(kind)
        Path(name).write_bytes(contents)
    expected = job.result.to_dict()["estimates"]
    assert fr.run(user.download("paper")[0])[-1].to_dict()["estimates"] == expected
    assert eval(python_call(job.result)).to_dict()["estimates"] == expected
    line = user.document.command_of(user.document.current) + " --json"
    if in_a_shell:
        printed = subprocess.check_output(f"{shell_word(sys.executable)} -m {line}", shell=True)
    else:
        printed = command(*shell_words(line)[1:]).stdout
    assert json.loads(printed)["estimates"] == expected
    n_sections = len(user.document.sections)
    user.open(paper__toml=user.download("paper")[1])
    assert len(user.document.sections) == n_sections


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_can_be_repeated(name, user, monkeypatch):
    assert user.example(name).refusal is None
    assert_repeats(user, monkeypatch)


@pytest.mark.parametrize("name", offered())
def test_every_analysis_opens_with_a_result_or_a_question(name, user):
    user.open(a__csv=ANSWERS)
    job = user.choose(name)
    assert user.document.prompt_for(user.document.current) if job is None else job.state == "done"
    assert job is None or job.result or "failed" not in job.refusal.text
    assert ({"person", "session"} if name == "measures" else {"na", "where"}) <= user.controls().keys()


def test_the_figures_of_a_few_groups_are_shown_by_their_labels_alone(user):
    user.open(a__csv=ANSWERS.assign(site=["north", "south"] * 150))
    user.choose("alpha")
    job = user.add_text("by", "site")
    assert f"{job.result['south'].estimate:.3f}" in user.html and "<strong>0." not in user.html
    user.set_texts("by")
    user.paste("Q1:Q6")
    job = user.rename_scale("calm")
    assert f"<strong>{job.result['calm'].estimate:.3f}</strong> <span>95% interval" in user.html


def test_a_count_is_shown_without_decimals(user):
    user.open(a__csv=ANSWERS)
    user.choose("plan")
    job = user.set_texts("width", "0.1")
    assert f"<strong>{job.result.people_needed:,}</strong>" in user.html


def test_a_table_of_many_measures(user, monkeypatch):
    trials = fr.simulate.conflict(20).data.round()[["person", "condition", "rt"]]
    trials = trials.assign(slow=trials["rt"] ** 2).rename(columns={"person": "who"})
    user.open(a__csv=trials)
    assert user.choose("measures").refusal.control == "person" and "Reversed" not in user.html
    user.add_text("person", "who")
    user.add_text("condition", "condition")
    for level in (levels := list(user.controls()["contrast"].suggestions)):
        job = user.add_text("contrast", level)
    expected = fr.measures(trials, person="who", condition="condition", contrast=levels)
    assert job.result.estimate.to_dict() == pytest.approx(expected.estimate.to_dict())
    assert "band_low" in pd.read_csv(io.BytesIO(user.download("tidy")[1]))
    assert_repeats(user, monkeypatch)


def test_a_tick_means_its_own_column_whatever_the_name(user, monkeypatch):
    user.open(**{"odd names__csv": ANSWERS.set_axis(AWKWARD, axis=1).assign(Q7=ANSWERS["Q1"] % 2)})
    user.tick("items", True, *AWKWARD)
    user.tick("reverse", True, AWKWARD[2])
    job = user.set_texts("lambdas", "on")
    assert job.result.coefficients["alpha"] == pytest.approx(fr.alpha(ANSWERS, reverse="Q3").estimate)
    assert_repeats(user, monkeypatch, in_a_shell=True)


def test_no_setting_is_forgotten(user):
    user.example("scale")
    user.set_texts("missing", "listwise")
    for at in range(1, 11):
        job = user.facet(f"Q{at}", "ab"[at % 2])
    assert user.tick("items", False, "Q3").result.reversed == ["Q8"]
    assert user.choose("split_halves").options["missing"] == "listwise"
    user.choose("task")
    user.set_texts("value", "Q1")
    with pytest.raises(fr.InputError, match="key"):
        user.open("key", key__json=b"[]")
    user.choose("scale")
    assert user.tick("items", True, "Q3").result.estimate == pytest.approx(job.result.estimate)
    user.choose("task")
    assert user.controls()["value"].texts == ["Q1"]


def test_scales_are_pasted_reversed_exported_and_imported(user, monkeypatch):
    table = ANSWERS.assign(Q2=6 - ANSWERS["Q2"], Q5=6 - ANSWERS["Q5"])
    user.open(a__csv=table)
    user.paste("Q1\n-Q2\nQ3")
    user.add_scale()
    user.rename_scale("drive")
    job = user.paste("Q4:Q6")
    job = user.press(job, next(note for note in job.notes if note.buttons), "Reversed")
    expected = fr.scale(ANSWERS, key={"scale 1": "Q1:Q3", "drive": "Q4:Q6"}).estimates
    pd.testing.assert_frame_equal(job.result.estimates, expected)
    assert_repeats(user, monkeypatch)
    name, key = user.download("key")
    assert name == "a-Questionnaire-key.json"
    user.add()
    pd.testing.assert_frame_equal(user.open("key", key__json=key).result.estimates, expected)


def test_a_saved_file_asks_for_its_data_and_corrected_data_rerun_it(user, tmp_path):
    user.open(a__csv=ANSWERS)
    user.paste("Q1:Q3")
    user.copy()
    user.rename("More")
    user.paste("Q6")
    later = User(tmp_path)
    assert later.open(paper__toml=user.download("paper")[1]) is None
    assert "Open a.csv" in later.document.prompt_for(later.document.current)
    assert later.open(a__csv=ANSWERS).result.n_items == 3
    assert later.open(b__csv=ANSWERS[:200].drop(columns="Q6")).result.n_people == 200
    assert "'Q6'" in later.select(later.document.sections[1].id).refusal.text
    with pytest.raises(fr.InputError, match="“More” has no result"):
        later.download("all-html")


def test_a_saved_file_adds_only_what_the_page_lacks(user, tmp_path):
    def titles(user):
        return list(map(user.document.title_of, user.document.sections))

    user.open(a__csv=ANSWERS)
    user.paste("Q1:Q3")
    user.copy()
    user.rename("Scales")
    user.add_scale()
    user.paste("Q4, -Q5, Q6")
    user.set_texts("scale_range", "1,5")
    saved = user.download("paper")[1]
    user.open(paper__toml=saved)
    assert titles(user) == ["Questionnaire", "Scales"]

    user.tick("items", True, "Q4")
    for _ in range(2):
        assert user.open(paper__toml=saved).result.n_items == 3
        assert titles(user) == ["Questionnaire", "Scales", "Questionnaire (as saved)"]
    assert user.select(user.document.sections[0].id).result.n_items == 4

    (later := User(tmp_path)).open(a__csv=ANSWERS)
    later.open(paper__toml=saved)
    later.choose("alpha")
    later.copy()
    later.copy()
    assert titles(later) == ["Alpha", "Scales", "Alpha (copy)", "Alpha (copy 2)"]


def test_files_of_one_name_in_two_folders_stay_apart(user):
    entries = [f"[[analysis]]\ncall = 'alpha'\ndata = '{wave}/a.csv'" for wave in ("t1", "t2")]
    assert user.open(paper__toml="\n".join(["fastrel = 1", *entries]).encode(), a__csv=ANSWERS) is None
    first, second = (each.id for each in user.document.sections)
    assert user.open(a__csv=ANSWERS).result.n_people == 300
    assert user.select(second) is None
    assert user.open(a__csv=ANSWERS[:200]).result.n_people == 200
    assert user.select(first).result.n_people == 300


def test_one_analysis_cannot_replace_the_folder_or_right_answers_of_another(user):
    user.open(a__csv=ANSWERS[:100], b__csv=ANSWERS[100:])
    user.paste("Q1:Q6")
    before = user.open("answers", right__json=json.dumps(dict.fromkeys(ANSWERS, 3)).encode()).result
    user.copy()
    user.open("own", c__csv=ANSWERS)
    user.open("answers", right__json=json.dumps(dict.fromkeys(ANSWERS, 4)).encode())
    assert user.open(d__csv=ANSWERS[:100], e__csv=ANSWERS[100:200]).result.n_people == 200
    assert user.select(user.document.sections[0].id).result is before is not None


def test_a_file_of_analyses_on_disk_keeps_what_cannot_be_typed(user, tmp_path):
    ANSWERS.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "key.json").write_text('{"calm": ["Q1:Q3", "-Q4"]}')
    lines = ["fastrel = 1", "data = 'a.csv'", "[[analysis]]", "call = 'alpha'", "key = 'key.json'"]
    (path := tmp_path / "paper.toml").write_text("\n".join([*lines, "recode = { Q1 = { 5 = 4 } }"]))
    user.document.open_path(str(path))
    assert user.settled().result["calm"].estimate == fr.run(path)[0]["calm"].estimate
    assert user.tick("items", False, "Q2").result["calm"].reversed == ["Q4"]


def test_a_refusal_names_controls_and_each_of_its_buttons_works(user):
    coded = ANSWERS.mask(ANSWERS.index.to_series().lt(9), 99, axis=0).assign(Q6=ANSWERS["Q6"])
    job = user.open(a__csv=coded)
    assert "set “Missing codes” to 99" in job.refusal.text and job.refusal.control == "na"
    assert user.press(job, job.refusal, "99").result.estimate == fr.scale(coded, na=[99]).estimate
    job = user.set_texts("na")
    assert user.press(job, job.refusal, "(none)").result.estimate == fr.scale(coded, na=[]).estimate


def test_advice_stays_out_of_the_methods_sentence(user):
    job = user.open(a__csv=ANSWERS.assign(Q2=6 - ANSWERS["Q2"]))
    assert "Q2 runs against" in job.view.methods_with_caveats
    assert "Reversed”" not in job.view.methods_with_caveats
    assert user.press(job, job.notes[0]).result.estimate == pytest.approx(fr.scale(ANSWERS).estimate)


def test_value_labels_are_offered_and_no_button_gives_a_wrong_figure(user, tmp_path):
    codes = dict(zip([1, 2, 7, 4, 5], LABELS, strict=True))
    pyreadstat.write_sav(
        ANSWERS.replace(3, 7), tmp_path / "a.sav", variable_value_labels=dict.fromkeys(ANSWERS, codes)
    )
    job = user.open(a__sav=(tmp_path / "a.sav").read_bytes())
    assert job.refusal.buttons == {} and set(user.controls()["levels"].shortcuts) == set(LABELS)
    for label in LABELS[:-1]:
        assert user.add_text("levels", label).refusal.buttons == {}
    assert user.add_text("levels", LABELS[-1]).result.estimate == pytest.approx(fr.scale(ANSWERS).estimate)


def test_right_answers_may_repeat_and_come_from_a_row_or_a_file(user):
    right = pd.DataFrame([[4, 4, 4, 3, 3, 3]], columns=ANSWERS.columns)
    expected = pytest.approx(fr.alpha((right.iloc[0] == ANSWERS).astype(int)).estimate)
    user.open(a__csv=pd.concat([right.assign(id="KEY"), ANSWERS.assign(id=range(300))]))
    user.choose("alpha")
    user.paste("Q1:Q6")
    assert user.controls()["answers"].shortcuts["4,4,4,3,3,3"] == "Take the first row"
    assert user.set_texts("answers", "4,4,4,3,3,3").result.estimate == expected
    assert user.open("answers", right__csv=right).result.estimate == expected


def test_long_ratings_are_asked_for_their_roles(user):
    ratings = fr.simulate.ratings().round(2)
    user.open(a__csv=ratings.reset_index(names="essay").melt("essay", var_name="judge", value_name="mark"))
    job = user.choose("icc")
    assert job.refusal.control in ("person", "rater", "value") and "Recode" not in job.refusal.text
    for name, column in {"person": "essay", "rater": "judge", "value": "mark"}.items():
        job = user.set_texts(name, column)
    assert job.result.estimate == pytest.approx(fr.icc(ratings).estimate) and "items" not in user.controls()


def test_facets_of_a_design_and_cut_scores_are_set_and_repeated(user, monkeypatch):
    long = ANSWERS.reset_index(names="id").melt("id", var_name="cell", value_name="mark")
    long = long.assign(task=long["cell"].str[1].astype(int) % 2, judge=long["cell"].str[1].astype(int) % 3)
    user.open(a__csv=long)
    assert user.choose("generalizability") is None
    user.set_texts("person", "id")
    user.set_texts("value", "mark")
    user.add_text("facets", "task")
    user.add_text("facets", "judge")
    expected = fr.generalizability(
        long, person="id", value="mark", facets=["task", "judge"], sizes={"judge": 5}
    )
    assert user.add_text("sizes", "judge=5").result.estimate == expected.estimate
    assert_repeats(user, monkeypatch)
    user.open(a__csv=ANSWERS)
    assert user.choose("decisions") is None
    user.set_texts("person")
    assert user.add_text("cuts", "18").result.estimate == fr.decisions(ANSWERS, cuts=[18]).estimate
    assert_repeats(user, monkeypatch)


def test_a_key_keeps_its_weights_range_and_codes(user):
    scale = {"facets": {"a": "Q1:Q3", "b": "Q4:Q6"}, "facet_weights": {"a": 2}, "reverse": "Q2"}
    key = {"scales": {"all": scale}, "range": [0, 6], "missing_codes": [5]}
    user.open(a__csv=ANSWERS)
    user.open("key", key__json=json.dumps(key).encode())
    assert (
        user.tick("items", True, "Q1").result["all"].total_mean
        == fr.scale(ANSWERS, key=key)["all"].total_mean
    )


def test_only_controls_that_apply_are_shown(user):
    user.example("task")
    assert {"delay", "blocks", "sheet", "device"}.isdisjoint(user.controls())
    user.add_text("stat", "ssrt")
    assert "delay" in user.controls() and user.controls()["limits"].kind == "pair"


def test_long_data_list_their_items_and_wide_data_their_waves(user):
    user.open(long__csv=ANSWERS.reset_index(names="id").melt("id"))
    for name, column in {"person": "id", "item": "variable", "value": "value"}.items():
        user.set_texts(name, column)
    assert user.paste("Q2:Q4").result.estimate == pytest.approx(fr.scale(ANSWERS, items="Q2:Q4").estimate)
    user.add()
    user.open("own", wide__csv=ANSWERS.set_axis([f"{q}_{t}" for t in ("x", "y") for q in "abc"], axis=1))
    user.choose("retest")
    assert list(user.controls()["waves"].shortcuts)[:2] == ["x", "y"]
    assert user.document.sections[0].data == ["long.csv"]


@pytest.mark.parametrize(("name", "text"), [("scale_range", "five"), ("rng", "-1")])
def test_bad_text_is_refused_beside_its_control(user, name, text):
    user.open(a__csv=ANSWERS)
    assert user.set_texts(name, text).refusal.control == name
    with pytest.raises(fr.InputError, match="Questionnaire: "):
        user.download("paper")
    assert user.set_texts(name).result


def test_a_refused_upload_goes_by_its_own_name(user, tmp_path):
    (source,) = sources.uploaded([("../../mine.sav", io.BytesIO(b"$FL2 broken"))], tmp_path)
    assert source.path.startswith(str(tmp_path))
    user.document.open_uploads(None, "any", [source])
    refusal = user.settled().refusal.text
    assert "mine.sav" in refusal and str(tmp_path) not in refusal


def test_scores_and_reports(user):
    user.example("scale")
    job = user.set_texts("person", "id")
    table = pd.read_csv(job.sources[0].path, index_col="id").loc[:, "Q1":"Q10"]
    table[["Q3", "Q8"]] = 6 - table[["Q3", "Q8"]]
    scores = pd.read_csv(io.BytesIO(user.download("scores-mean")[1]), index_col=0)["score"]
    assert scores.to_dict() == pytest.approx(table.mean(axis=1).to_dict())
    user.example("icc")
    name, contents = user.download("all-md")
    with zipfile.ZipFile(io.BytesIO(contents)) as archive:
        text = archive.read(name.removesuffix(".zip")).decode()
        assert "fr.scale('example-scale.csv', " in text and "## Raters' scores" in text
        assert all(name in text for name in archive.namelist() if name.endswith(".png"))
