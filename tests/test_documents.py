"""Reports for Word, LaTeX and Markdown."""

import re
import shutil
import subprocess
from dataclasses import replace

import docx
import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from support import command, one_factor

import fastrel as fr

NAMES = [
    r"\input{secret} 50% #1",
    "[a](http://x.y) | *b* <i>",
    "$x^2$ & ~_--_",
    "größe 質問\x07",
    "[0.5] dose",
]
SUFFIXES = [".docx", ".tex", ".md"]


@pytest.fixture(scope="module")
def result():
    return fr.scale(pd.DataFrame(one_factor(25, 5, likert=True), columns=NAMES))


def word_text(path):
    document = docx.Document(path)
    cells = [cell.text for table in document.tables for row in table.rows for cell in row.cells]
    return "\n".join([*(each.text for each in document.paragraphs), *cells])


def test_word_has_apa_style_and_the_users_names(result, tmp_path):
    fr.report(result, path=tmp_path / "r.docx")
    text = word_text(tmp_path / "r.docx")
    alpha = f"{result.coefficients['alpha']:.2f}".removeprefix("0")
    assert f"\N{GREEK SMALL LETTER ALPHA} (Cronbach, 1951) was {alpha}, 95% CI [." in text and "ω" in text
    assert [name for name in NAMES if name.replace("\x07", r"\x07") not in text] == []
    assert f"{result.items['sd'].min():.3f}".startswith("0.") and f"{result.items['sd'].min():.3f}" in text
    assert len(docx.Document(tmp_path / "r.docx").inline_shapes) == 1


def test_word_counts_scales_and_groups_apart_and_gives_wide_letters_room(tmp_path):
    answers = fr.simulate.items(120, 9).data.assign(a="Woman", b=["still", "little"] * 60)
    key = {"x": "Q1:Q3", "y": "Q4:Q6", "z": "Q7:Q9"}
    fr.report(fr.alpha(answers, key=key, by=["a", "b"]), path=tmp_path / "r.docx")
    assert "Across the 3 scales and 2 groups, " in word_text(tmp_path / "r.docx")
    _, woman, little, *_ = docx.Document(tmp_path / "r.docx").tables[0].columns
    assert woman.width > little.width


def test_details_bring_each_groups_correlations_between_scales():
    answers = fr.simulate.items(120, 6).data.assign(site=["a", "b"] * 60)
    scales = fr.scale(answers, key={"x": "Q1:Q3", "y": "Q4:Q6"}, by="site")
    assert [fr.report(scales, details=each).count("below the diagonal") for each in (False, True)] == [0, 2]


def test_the_methods_sentence_keeps_serious_caveats_and_cites_the_interval(result, tmp_path):
    fr.report(result, path=tmp_path / "r.md")
    lines = (tmp_path / "r.md").read_text(encoding="utf-8").splitlines()
    (methods,) = [line for line in lines if "Computed with fastrel" in line]
    assert "With under 30 people" in methods and "Miller, 1974" in methods
    assert any(line.startswith("Miller, R. G. (1974)") for line in lines)
    assert any(line.startswith("> **Warning.** With under 30") for line in lines)


def test_markdown_shows_names_as_text(result, tmp_path):
    fr.report(result, path=tmp_path / "r.md")
    tokens = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .parse((tmp_path / "r.md").read_text("utf-8"))
    )
    inline = [token.children for token in tokens if token.type == "inline"]
    plain = ["".join(child.content for child in children) for children in inline if len(children) == 1]
    assert [name for name in NAMES if name.replace("\x07", r"\x07") not in plain] == []
    (image,) = [child for children in inline for child in children if child.type == "image"]
    assert (tmp_path / image.attrs["src"]).read_bytes().startswith(b"\x89PNG")


def test_latex_compiles_and_shows_names_as_text(result, tmp_path):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and pdftotext")
    fr.report(result, path=tmp_path / "r.tex", title="[x] & y")
    line = ["pdflatex", "-no-shell-escape", "-interaction=nonstopmode", "-halt-on-error", "r.tex"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
    shown = subprocess.run(
        ["pdftotext", "r.pdf", "-"], cwd=tmp_path, capture_output=True, encoding="utf-8"
    ).stdout
    assert [
        text for text in (NAMES[0], NAMES[1], NAMES[4], "größe [U+8CEA]", "_--_") if text not in shown
    ] == []


def test_a_name_like_a_coefficient_is_not_turned_into_a_symbol():
    frame = pd.DataFrame(one_factor(60, 3)).assign(band=np.resize(["alpha", "beta"], 60))
    assert '<td class="text">alpha</td>' in fr.report(fr.alpha(frame, by="band"))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_only_an_unedited_report_is_replaced(suffix, tmp_path):
    path, result = tmp_path / f"paper{suffix}", fr.alpha(one_factor())
    fr.report(result, path=path, title="First")
    fr.report(result, path=path, title="Second")
    if suffix == ".docx":
        assert word_text(path).startswith("Second")
        document = docx.Document(path)
        document.add_paragraph("My discussion.")
        document.save(path)
    else:
        path.write_text(path.read_text("utf-8").replace("Second", "My title"), "utf-8")
    edited = path.read_bytes()
    with pytest.raises(fr.InputError, match="edited since"):
        fr.report(result, path=path)
    assert path.read_bytes() == edited


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_command_spares_a_manuscript(suffix, tmp_path):
    pd.DataFrame(one_factor(60, 3), columns=list("abc")).to_csv(tmp_path / "data.csv", index=False)
    (manuscript := tmp_path / f"paper{suffix.upper()}").write_text("Introduction")
    refused = command("alpha", tmp_path / "data.csv", "--report", manuscript)
    assert (refused.exit_code, refused.stdout, manuscript.read_text()) == (2, "", "Introduction")
    assert command("alpha", tmp_path / "data.csv", "--report", tmp_path / f"new{suffix}").exit_code == 0
    assert b"<html" not in (tmp_path / f"new{suffix}").read_bytes()


def test_each_table_of_a_scale_has_a_caption_of_its_own(tmp_path):
    result = fr.scale(fr.simulate.facets(200, 9).data, facets={"a": "Q1:Q3", "b": "Q4:Q6", "c": "Q7:Q9"})
    fr.report(result, path=tmp_path / "scale.tex")
    text = (tmp_path / "scale.tex").read_text("utf-8")
    captions = [line.partition("textit")[2] for line in text.splitlines() if "textbf{Table" in line]
    assert len(set(captions)) == len(captions) == 5
    assert "03B2" not in text  # the beta in a reference's title


def test_several_scales_get_one_table_and_one_paragraph(tmp_path):
    data = fr.simulate.facets(400, 8, responses="likert").data.assign(sex=[1, 2] * 200)
    data.to_csv(path := tmp_path / "survey.csv", index=False)
    key = {"calm": "Q1:Q4", "both": {"facets": {"a": "Q1:Q4", "b": "Q5:Q8"}}}
    result = fr.scale(path, key=key, by="sex")
    fr.report(result, path=tmp_path / "r.docx")
    (table,) = docx.Document(tmp_path / "r.docx").tables
    header, first, *_ = ([cell.text for cell in row.cells] for row in table.rows)
    alpha = "\N{GREEK SMALL LETTER ALPHA}"
    assert header[:9] == ["Scale", "sex", "Items", "n", "M", "SD", "SEM", f"{alpha} [95% CI]", "ω [95% CI]"]
    assert (
        len(header) == 10 and first[9] == "" and header[9].startswith("Recommended")
    )  # the figure with facets
    assert all(cell.text for cell in table.rows[3].cells)
    own = result["calm", 1]
    figures = (own.coefficients["alpha"], *own.intervals["alpha"])
    assert first[7] == "{:.2f} [{:.2f}, {:.2f}]".format(*figures).replace("0.", ".")
    text = word_text(tmp_path / "r.docx")
    assert text.count("Computed with fastrel") == 1 and "Cronbach, 1951" in text and "jackknife" in text
    assert f"fr.scale({str(path)!r}, " in text
    assert "<h3>calm (sex 1)</h3>" in fr.report(result, details=True)


def test_a_report_names_every_scale_and_group_in_words():
    answers = fr.simulate.items(120, 6).data.assign(site=["a", "b"] * 60)
    lone = fr.scale(answers, key={"x": "Q1:Q3"})
    page = fr.report(lone, fr.scale(answers, key={"x": "Q1:Q3", "y": "Q4:Q6"}, by="site"), details=True)
    assert "Correlations (site a)" in page and not re.search("(scale|site) = ", page)


def test_a_title_costs_no_symbols_and_abbreviations_are_explained_at_once(result):
    page = fr.report(replace(result, title="Omega"))
    assert "<h2>Omega</h2>" in page and '<td class="text">ω</td>' in page
    assert page.index("SRMR = standardized") < page.index("<table>")


def test_a_report_holds_findings_but_no_advice():
    note = fr.Note("against", "Q1 runs against the rest.", fr.WayOn("Pass", reverse=["Q1"]), serious=True)
    page = fr.report(replace(fr.alpha(one_factor()), notes=[note]))
    assert page.count("Q1 runs against the rest.") == 2 and "reverse" not in page


@pytest.mark.parametrize(
    ("call", "make", "options"),
    [
        (fr.split_halves, lambda: fr.simulate.items(80, 6).data, {"n_resamples": 0}),
        (fr.icc, fr.simulate.ratings, {}),
        (fr.agreement, fr.simulate.codes, {}),
        (fr.task, lambda: fr.simulate.conflict(20).data, {"person": "person", "value": "rt", "n_splits": 20}),
        (
            fr.panel,
            lambda: fr.simulate.panel(300).data,
            {"person": "person", "wave": "wave", "n_resamples": 0},
        ),
    ],
)
def test_the_paragraph_on_groups_says_how_their_intervals_were_made(call, make, options):
    data = make()
    result = call(data.assign(site=data.get("person", data.index).to_numpy() % 2), by="site", **options)
    methods = result.paper_view().methods
    assert re.search(r"confidence interval \(.*(jackknife|normal)", methods)
    assert all(f"{each.estimate:.2f}" in methods for each in result.groups.values())
