"""`fastrel app` as it runs: its guards, and the page in Chromium and Firefox."""

import http.client
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from support import command

import fastrel as fr
from fastrel._app.sources import MAX_BYTES

PATIENCE = 120  # seconds, for a busy machine
HOSTILE = '<img src=x onerror="document.title=1">'
ANSWERS = fr.simulate.items(300, 6, responses="likert").data.astype(int)


class Server(NamedTuple):
    process: subprocess.Popen
    port: int
    token: str

    @property
    def origin(self):
        return f"http://127.0.0.1:{self.port}"

    def ask(self, method="GET", path="/", token=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            connection.request(
                method, f"{path}?token={self.token if token is None else token}", headers=headers
            )
            return connection.getresponse()


@contextmanager
def serving(temporary, *arguments, program=("-m", "fastrel")):
    """Fails if the terminal shows anything but the address."""
    line = [sys.executable, *program, "app", "--no-browser", *arguments]
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(
        line, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:(\d+)/\?token=(\S{32})", process.stdout.readline())
            yield Server(process, int(address[1]), address[2])
        finally:
            process.kill()
        assert process.stdout.read() == "Press Ctrl-C to close it.\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("temporary")) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    expect.set_options(timeout=1000 * PATIENCE)
    flags = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags.split())


@contextmanager
def visiting(browser, server):
    """Fails if the page asks another address for anything, or has an error."""
    faults, own = [], (server.origin, "blob:", "data:")
    with browser.new_page() as page:
        page.set_default_timeout(1000 * PATIENCE)
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(f"{server.origin}/?token={server.token}")
        yield page
    assert faults == []


@pytest.fixture
def page(browser, server):
    """The server's document outlasts a tab, so each test first removes the analyses of the last."""
    with visiting(browser, server) as opened:
        for left in reversed(range(opened.locator("nav .tab").count())):
            opened.click("#tab-result")
            opened.click("#remove")
            expect(opened.locator("nav .tab")).to_have_count(left)
        yield opened


def upload(page, table, path):
    table.to_csv(path, index=False)
    page.set_input_files("#upload-any", path)
    expect(page.locator("#opened")).to_contain_text(f"{path.name} {len(table)} rows")


def enter(page, control, text):
    page.get_by_label(control, exact=True).fill(text)
    page.keyboard.press("Enter")


def downloaded(page, button, folder):
    with page.expect_download() as download:
        page.click(button)
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def expect_alpha(page, result):
    expect(page.locator("#figures")).to_contain_text(f"alpha {result.coefficients['alpha']:.3f}")


def test_only_its_own_page_with_the_token_is_answered(server):
    own, foreign = server.origin, "http://other.invalid"
    assert server.ask().status == server.ask(Host=f"localhost:{server.port}").status == 200
    for path in ("/", "/view", "/download/1/paper"):
        assert server.ask(path=path, token="").status == server.ask(path=path, token="%C3%A9").status == 403
    assert server.ask("POST", "/act", token="", Origin=own).status == 403
    rebound = {"Host": f"other.invalid:{server.port}", "Origin": f"{foreign}:{server.port}"}
    for headers in {"Origin": foreign}, {"Origin": "null"}, rebound, {}:
        assert server.ask("POST", "/act", **headers).status == 403
    assert server.ask(Host=rebound["Host"]).status == server.ask(Origin=foreign).status == 403
    assert "frame-ancestors 'none'" in server.ask().getheader("content-security-policy")


# What Windows does when a console closes: it calls the handlers in a new thread, and then ends the process.
CLOSES_WHEN_TOLD = """
import ctypes, os, threading, time, fastrel.cli
def close():
    while not os.path.exists(os.environ["TMPDIR"] + ".close"):
        time.sleep(0.1)
    ctypes.windll.kernel32.CtrlRoutine(2)
    os._exit(1)
threading.Thread(target=close, daemon=True).start()
fastrel.cli.main()
"""


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere a closed terminal sends SIGHUP")
def test_closing_the_console_deletes_the_folder_of_uploads(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    with serving(temporary, program=("-c", CLOSES_WHEN_TOLD)) as own:
        assert own.ask().status == 200 and list(temporary.iterdir())
        (tmp_path / "temporary.close").touch()
        own.process.wait(PATIENCE)
    assert list(temporary.iterdir()) == []


def test_a_port_in_use_is_refused(server):
    done = command("app", "--no-browser", "--port", server.port)
    assert (done.exit_code, f"Port {server.port} cannot be used" in done.stderr) == (2, True)
    assert "Unknown error" not in done.stderr


def test_a_file_past_the_limit_is_refused(server, page, tmp_path):
    with open(path := tmp_path / "huge.csv", "wb") as file:
        file.truncate(MAX_BYTES + 1)
    for size in {"Content-Length": MAX_BYTES + 1}, {"Transfer-Encoding": "chunked"}:
        assert server.ask("POST", "/upload/0/any", Origin=server.origin, **size).status == 413
    assert "up to 200 MB" in command("app", path, "--no-browser").stderr
    page.set_input_files("#upload-any", path)
    expect(page.get_by_role("alert")).to_contain_text("up to 200 MB")


def test_from_a_messy_file_to_a_report(page, tmp_path):
    table = ANSWERS.assign(Q2=6 - ANSWERS["Q2"])
    table.loc[:8, "Q4"] = 99
    upload(page, table, tmp_path / "messy.csv")
    for tab in ("data", "save", "result"):
        page.click(f"#tab-{tab}")
        expect(page.locator(f"#tab-{tab}[aria-current]")).to_be_visible()
        expect(page.locator("#refusal")).to_contain_text("99")
    page.locator("#control-na").get_by_role("button", name="to 99").click()
    page.get_by_role("button", name="Set “Reversed” to Q2").click()
    expect(page.get_by_label("Reverse Q2")).to_be_checked()
    expect_alpha(page, fr.scale(table, na=[99], reverse="Q2"))

    page.get_by_label("Q1", exact=True).click()
    page.get_by_label("Q5", exact=True).click(modifiers=["Shift"])
    expect_alpha(page, fr.scale(table, items="Q1:Q5", na=[99], reverse="Q2"))
    expect(page.locator("#figure")).to_have_attribute("alt", re.compile("5 items"))

    page.click("#tab-save")
    line = "fastrel scale messy.csv --items Q1,Q2,Q3,Q4,Q5 --reverse Q2 --na 99"
    expect(page.locator("#command pre")).to_have_text(line)
    page.click("#summary-Intervals")
    page.get_by_label("Confidence level").fill("0.9")  # the click below is what sends it
    report = downloaded(page, "#download-report-html", tmp_path)
    assert report.name == "messy-Questionnaire-report.html"
    assert "90% CI" in report.read_text("utf-8") and "95%" not in report.read_text("utf-8")


def test_labels_groups_and_names_that_look_like_markup(page, tmp_path):
    labels = ["<b>meh</b>", HOSTILE, "a & b", "zip, zap", "</script>"]
    table = ANSWERS.map(lambda answer: labels[answer - 1]).rename(columns={"Q1": "x" + HOSTILE})
    table["<i>site</i>"] = ["<u>north</u>", "south"] * 150
    upload(page, table, tmp_path / "words.csv")
    page.click("#tick-all")
    page.get_by_label("<i>site</i>", exact=True).uncheck()
    for at, label in enumerate(labels, 1):
        page.locator("#shortcuts-levels").get_by_text(
            label.replace('"', '""') if label == HOSTILE else label
        ).click()
        expect(page.locator("#chips-levels button")).to_have_count(at)
    expect_alpha(page, fr.scale(ANSWERS))
    enter(page, "Groups", "<i>site</i>")
    north = fr.scale(ANSWERS[::2]).coefficients["alpha"]
    expect(page.locator("#result tr", has_text="<u>north</u>").first).to_contain_text(f"{north:.3f}")
    page.click("#tab-data")
    expect(page.locator("#data th").first).to_have_text("x" + HOSTILE)
    assert page.locator("b, i, u, s, img[src=x]").count() == 0


def test_the_first_added_scale_is_the_only_one_and_is_named_at_once(page, tmp_path):
    upload(page, ANSWERS, tmp_path / "answers.csv")
    page.click("#add-scale")
    expect(page.locator("#scale-name")).to_be_focused()
    page.keyboard.type("calm\n")
    enter(page, "Paste a list", "Q1:Q3")
    expect(page.locator("#result")).to_contain_text("calm")
    expect(page.locator("#scale-2")).to_have_count(0)


def test_a_document_survives_a_reload_and_is_saved_opened_and_reported(page, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for sheet in "main", "pilot":
            ANSWERS.to_excel(book, sheet_name=sheet, index=False)
    page.set_input_files("#upload-any", tmp_path / "book.xlsx")
    page.get_by_role("button", name="Set “Sheet” to main").first.click()
    enter(page, "Paste a list", "Q1:Q6")
    for name, facet in zip(ANSWERS, "aaabbb", strict=True):
        enter(page, f"Facet of {name}", facet)
    expect(page.locator("#result")).to_contain_text("stratified alpha")
    page.click("#add")
    expect(page.locator("nav .tab")).to_have_count(2)
    enter(page, "Title", "Two scales")
    enter(page, "Paste a list", "Q1 Q2 Q3")
    page.click("#add-scale")
    enter(page, "The scale's name", "drive")
    enter(page, "Paste a list", "Q4:Q6")
    expect(page.locator("#result")).to_contain_text("drive")
    page.check("#chosen")
    expect(page.locator("#rows tr:visible")).to_have_count(3)

    page.reload()
    expect(page.locator("#result")).to_contain_text("drive")
    saved = downloaded(page, "#download-paper", tmp_path)
    assert [each.title for each in fr.run(saved)] == ["Questionnaire", "Two scales"]
    page.get_by_label("Reverse Q4").check()
    page.set_input_files("#upload-any", saved)
    expect(page.locator("nav .tab")).to_have_text(["Questionnaire", "Two scales", "Two scales (as saved)"])
    expect(page.get_by_label("Facet of Q4")).to_have_value("b")
    page.click("#tab-save")
    assert downloaded(page, "#download-all-html", tmp_path).read_text("utf-8").count("<h2>Two scales") == 2


def test_settings_outlast_a_tick_another_analysis_and_a_refused_key(page, tmp_path):
    page.click("#example-scale")
    figure = page.locator("#figures").text_content()
    page.get_by_label("Q3", exact=True).uncheck()
    page.select_option("#analysis", label="Task with trials")
    expect(page.locator("#prompt")).to_contain_text("Who did the trial")
    page.select_option("#analysis", label="Questionnaire")
    page.get_by_label("Q3", exact=True).check()
    (tmp_path / "key.json").write_text("{")
    page.set_input_files("#upload-key", tmp_path / "key.json")
    expect(page.get_by_role("alert")).to_contain_text("'key.json' cannot be read")
    expect(page.locator("#figures")).to_have_text(figure)


def test_a_table_is_copied_as_cells(page):
    page.click("#example-icc")
    page.evaluate("""() => { navigator.clipboard.write = async ([item]) =>
        void (window.copied = await (await item.getType('text/plain')).text()) }""")
    page.get_by_label("Copy the table").first.click()
    page.wait_for_function("() => window.copied")
    assert re.search(r"^ICC2\b.*\t0\.\d{3}\t", page.evaluate("window.copied"), re.M)


def test_a_long_job_shows_progress_and_stops(page, tmp_path):
    upload(page, fr.simulate.items(200, 40, responses="likert").data, tmp_path / "long.csv")
    page.select_option("#analysis", label="Split-halves")
    page.get_by_text("More options").click()
    enter(page, "Number of splits", "2000000000")
    expect(page.locator("progress[value]")).to_be_visible()
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#stopped")).to_be_visible()
    # Jobs run one at a time, so this result shows that the long one has really ended.
    enter(page, "Number of splits", "100")
    expect(page.locator("#result:not(.stale) #figures")).to_be_visible()


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_by_keyboard_in_a_narrow_window_until_the_terminal_closes(browser, tmp_path):
    ANSWERS.to_csv(path := tmp_path / "given.csv", index=False)
    (temporary := tmp_path / "temporary").mkdir()
    with serving(temporary, str(path)) as own, visiting(browser, own) as page:
        page.set_viewport_size({"width": 360, "height": 700})
        expect_alpha(page, fr.scale(ANSWERS))
        page.focus("#tick-none")
        for key in ["Tab", *["Space", "ArrowDown"] * 4, "Tab", "Tab"]:
            page.keyboard.press(key)
        expect(page.locator("#paste")).to_be_focused()
        expect_alpha(page, fr.scale(ANSWERS, items="Q1:Q4"))
        expect(page.locator("#figures p").first).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        upload(page, ANSWERS, tmp_path / "uploaded.csv")
        assert list(temporary.rglob("uploaded.csv"))
        page.wait_for_selector("#page:not([data-busy]) #tick-all")
        own.process.send_signal(signal.SIGHUP)
        own.process.wait(PATIENCE)
        page.click("#tick-all")
        expect(page.get_by_role("alert")).to_contain_text("fastrel has closed")
    assert (list(temporary.iterdir()), path.exists()) == ([], True)


@pytest.mark.slow
def test_in_firefox(tmp_path):
    """By Selenium, since Playwright drives only its own build of Firefox."""
    webdriver = pytest.importorskip("selenium.webdriver", reason="needs Selenium")
    firefox, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (firefox and driver):
        pytest.skip("needs Firefox and geckodriver on PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location = firefox
    options.add_argument("--headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(tmp_path))
    table = ANSWERS.assign(Q2=6 - ANSWERS["Q2"], site=["a", "b"] * 150)
    table.to_csv(tmp_path / "mine.csv", index=False)
    with serving(tmp_path) as own, webdriver.Firefox(options, webdriver.FirefoxService(driver)) as page:
        page.implicitly_wait(PATIENCE / 2)
        page.get(f"{own.origin}/?token={own.token}")
        find = partial(page.find_element, "css selector")
        find("#upload-any").send_keys(str(tmp_path / "mine.csv"))
        find("#paste").send_keys("Q1:Q5", webdriver.Keys.ENTER)
        page.find_element("xpath", "//div[@id='result' and not(@class)]/h2[contains(., '5 items')]")
        find(".message button").click()
        find("[data-name=Q2] [data-tick=reverse]:checked")
        find("[data-name=Q6] [data-tick=items]").click()
        find("#summary-Reading-the-table").click()
        find("#set-where").send_keys("site=a", webdriver.Keys.ENTER)
        find("#chips-where button")
        page.refresh()
        page.find_element("xpath", f"//strong[. = '{fr.scale(ANSWERS[::2]).estimate:.3f}']")
        find("#download-paper").click()
        saved = tmp_path / "mine-analyses.toml"
        pytest.importorskip("selenium.webdriver.support.wait").WebDriverWait(page, PATIENCE).until(
            lambda _: saved.exists() and saved.read_bytes()
        )
    assert fr.run(saved)[0].estimate == pytest.approx(fr.scale(ANSWERS[::2]).estimate)
