"""Pages, notebook views and plots."""

import io
import os
import re
import shutil
import subprocess
from html import escape

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from support import one_factor, symlink

import fastrel as fr

NAMES = ["<script>document.title='ran'</script>", r"$\undefined$ & co", "_private", "{{ 7 * 7 }}", "größe"]


@pytest.fixture(scope="module")
def answers():
    return pd.DataFrame(one_factor(150, 5, likert=True, missing=0.02), columns=NAMES)


@pytest.fixture(scope="module")
def results(answers):
    grouped = answers.assign(**{"$a$ <i>": np.resize([r"$\nope$", "_<b>"], 150)})
    return {
        "alpha": fr.alpha(answers),
        "resampled": fr.alpha(answers, method="bca", n_resamples=300, rng=77),
        "scale": fr.scale(answers, reverse=[NAMES[2]]),
        "grouped": fr.alpha(grouped, by="$a$ <i>"),
        "compared": fr.compare_alphas(grouped, by="$a$ <i>"),
    }


@pytest.fixture(scope="module")
def page(results):
    return fr.report(*results.values(), title="<b>Mine</b>", details=True)


def test_the_page_has_all_that_a_paper_needs(results, page):
    scale = results["scale"]
    assert f">{scale.coefficients['omega']:.3f}".replace("0.", ".") in page
    assert (
        "ω (maximum-likelihood one-factor model; McDonald, 1999) was "
        f".{100 * scale.coefficients['omega']:.0f}" in page
    )
    assert "Negative loadings lower omega" in page
    assert page.count("Cronbach, L. J. (1951)") == 1
    assert f"fastrel {fr.__version__}, seed 0 and 77" in page
    assert "fr.alpha(data, method=&#39;bca&#39;, n_resamples=300, rng=77)" in page


def test_the_page_needs_no_other_file(page):
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(links) > 5
    assert all(link.startswith("data:") for link in links)
    assert not re.search(r"url\(|@import", page)


def test_users_text_stays_text_in_html(results, page):
    for html in (page, results["scale"]._repr_html_()):
        assert not re.search("<(script|b|i)>", html)
        assert "{{ 7 * 7 }}" in html
        assert escape(NAMES[1]) in html
        assert "<table>" in html


def test_chromium_shows_the_tables_and_every_figure(page, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    (tmp_path / "report.html").write_text(page, encoding="utf-8")
    # The report allows no script, so a second page frames it and writes down what it sees.
    (tmp_path / "probe.html").write_text(
        """<iframe src="report.html" width="900" onload="const page = this.contentDocument;
        document.body.textContent = ['title', page.title, 'tables', page.querySelectorAll('table').length,
          'drawn', [...page.images].filter(image => image.naturalWidth > 500).length,
          'overflow', page.documentElement.scrollWidth > 900].join(' ')"></iframe>"""
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    line = [
        chromium,
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "probe.html").as_uri(),
    ]
    seen = subprocess.run(line, capture_output=True, text=True, timeout=90, check=True).stdout
    assert "title &lt;b&gt;Mine&lt;/b&gt; tables 9 drawn 7 overflow false" in seen


@pytest.mark.parametrize(
    ("name", "label"),
    [("scale", NAMES[1]), ("scale", "_private (R)"), ("grouped", r"$\nope$"), ("grouped", "_<b>")],
)
def test_names_stay_text_in_a_plot_that_is_rendered_later(results, name, label):
    ax = results[name].plot()
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    plt.close(ax.figure)
    assert f">{escape(label)}<" in svg.getvalue()


def test_alphas_plot_shows_the_resamples_and_the_interval(results):
    figure, given = plt.subplots(figsize=(5, 5))
    result = results["resampled"]
    assert result.plot(given) is given
    assert sum(bar.get_height() for bar in given.patches) == pytest.approx(300, abs=1)
    assert [line[0, 0] for line in given.collections[0].get_segments()] == list(result.interval)
    results["scale"].plot(given)
    assert figure.get_figheight() == 5
    plt.close(figure)


def test_a_report_leaves_matplotlib_as_it_was(results):
    before = mpl.rcParams.copy(), plt.get_fignums()
    fr.report(results["scale"])
    assert (mpl.rcParams, plt.get_fignums()) == before


def test_a_report_replaces_a_page_but_not_data(results, tmp_path):
    (data := tmp_path / "data.csv").write_text("a,b\n1,2\n")
    with pytest.raises(fr.InputError, match="not a page"):
        fr.report(results["alpha"], path=data)
    assert data.read_text() == "a,b\n1,2\n"
    (old := tmp_path / "old.html").write_text("old")
    fr.report(results["alpha"], path=old)
    assert old.read_text(encoding="utf-8").startswith("<!DOCTYPE html>")


def test_a_report_does_not_replace_data_through_a_link(results, tmp_path):
    (data := tmp_path / "data.csv").write_text("a,b\n1,2\n")
    with pytest.raises(fr.InputError, match="not a page"):
        fr.report(results["alpha"], path=symlink(tmp_path / "link.html", data))
    assert data.read_text() == "a,b\n1,2\n"


def test_a_path_passed_as_a_result_is_refused(results):
    with pytest.raises(fr.InputError, match="path="):
        fr.report(results["alpha"], "out.html")


def test_a_report_keeps_the_zero_of_figures_that_can_exceed_one():
    data = fr.simulate.panel(300).data
    long = {"person": "person", "wave": "wave", "items": "Q1"}
    retest = fr.retest(data.assign(Q1=data["Q1"] / 10), **long)
    assert f"standard error of measurement is 0.{round(1000 * retest.sem):03d}" in fr.report(retest)
    panel = fr.panel(data, **(long | {"items": "Q*"}), n_resamples=0)
    assert f">{panel.parameters['GS']['stability'][0]:.3f}<" in fr.report(panel)
