"""Every example in the docs and in examples/ runs, shown output is real, and every link leads somewhere."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from support import ROOT, real_file, run_python, unwrapped

from fastrel.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_A_PROCESS_OF_THEIR_OWN = ["contributing.md", "large-data.md"]  # they add an analysis, or start a cluster
SMALL_RUN = {
    "large_interval.py": "20000",
    "split_selection_bias.py": "4",
    "task_stroop_simulation.py": "5000",
}


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture
def run_script(tmp_path, monkeypatch, capsys):
    """Call it to run a script in this process, in an empty folder. It returns what the script prints."""

    def run(path, *arguments):
        monkeypatch.setattr(sys, "argv", list(map(str, [path, *arguments])))
        runpy.run_path(str(path), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    yield run
    plt.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run_and_print_what_is_shown(page, run_script):
    Path("page.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    alone = page.name in WITH_A_PROCESS_OF_THEIR_OWN
    printed = run_python("page.py", MPLBACKEND="Agg") if alone else run_script("page.py")
    shown = [line.removesuffix("...").strip() for line in "".join(blocks(page, "text")).splitlines()]
    printed = unwrapped(printed)  # a page may wrap a long line
    assert [line for line in shown if unwrapped(line) not in printed] == []


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_examples_run(example, run_script):
    arguments = [SMALL_RUN[example.name]] if example.name in SMALL_RUN else []
    if example.name == "task_real_stroop.py":
        arguments = [real_file("hedge_stroop_s1t1.csv")]
    assert run_script(example, *arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_resolve(page):
    lines = "\n".join(blocks(page, "sh|bash|console")).replace("\\\n", " ").splitlines()
    for words in (
        shlex.split(line.removeprefix("$ "), comments=True)
        for line in lines
        if re.match(r"(\$ )?fastrel ", line)
    ):
        main.get_command(None, words[1]).make_context(
            words[1], words[2 : words.index(">") if ">" in words else None]
        )
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.slow
def test_the_r_recipe_knits_a_sentence_a_table_and_a_figure(tmp_path):
    has_packages = "for (name in c('knitr', 'psych', 'reticulate')) find.package(name)"
    if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", has_packages]).returncode:
        pytest.skip("needs R with knitr, psych and reticulate")
    version = subprocess.check_output(
        ["Rscript", "-e", "cat(format(packageVersion('reticulate')))"], text=True
    )
    if version == "1.28" and sys.version_info >= (3, 12):
        pytest.skip("reticulate 1.28, which Debian 12 has, cannot start Python 3.12 or later")
    recipe = (ROOT / "docs/r.md").read_text("utf-8").split("````")[1].removeprefix("markdown\n")
    recipe = recipe.replace("path/to/fastrel/.venv", Path(sys.prefix).as_posix())
    (tmp_path / "paper.Rmd").write_text(recipe, "utf-8")
    knit = "knitr::opts_chunk$set(error = FALSE); knitr::knit('paper.Rmd')"
    subprocess.run(["Rscript", "-e", knit], cwd=tmp_path, check=True)
    paper = (tmp_path / "paper.md").read_text("utf-8")
    assert "(Cronbach, 1951) was .70, 95% CI [.68, .72]" in paper  # psych::alpha gives .703
    assert re.search(r"\|A2 +\| +4.80\| +1.17\| +0.56\|", paper)
    assert "items.png" in paper and (tmp_path / "items.png").read_bytes().startswith(b"\x89PNG")
