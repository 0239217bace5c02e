"""The page's document: its files and analyses, what a user can do to them, and the work that follows.

It belongs to the server and not to a browser's tab, so a reload loses nothing.
"""

import io
import json
import logging
import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from fastrel._app import sources
from fastrel._app.forms import form_of, offered, spelled, still_needed
from fastrel._app.jobs import Job
from fastrel._app.settings import ON, Scale, Section, new_id
from fastrel._app.sources import Column, Contents, Source
from fastrel._flags import split_list
from fastrel._messages import InputError, as_flag, shell_word, wording
from fastrel._paper import Entry, Paper, paper_text, parse_paper, read_paper
from fastrel._report.files import csv_bytes
from fastrel._report.report import TITLE, write_report
from fastrel._table.names import as_list


class Document:
    """Changes come from the server's one thread. Another does the work, the current section's first."""

    def __init__(self, folder: str) -> None:
        self.folder, self.title = folder, ""
        self.files: dict[str, Source] = {}
        self.sections: list[Section] = []
        self.current: Section | None = None
        self.tab, self.details = "result", False
        self.jobs: dict[Section | None, Job] = {}  # for each section's present settings
        self._contents: dict[tuple[Any, ...], Contents] = {}
        # One thing at a time: each job uses every core, and Matplotlib's settings belong to the process.
        self._worker = ThreadPoolExecutor(1, "fastrel-page")
        self._turn: object = None  # whoever asked for the worker last
        self.n_steps_done = 0

    # Files

    def open_path(self, path: str) -> None:
        """Data or a file of analyses, as named on the command line."""
        if not path.lower().endswith(".toml"):
            self._use(None, sources.on_disk(path))
            return
        paper = read_paper(path)
        for entry in paper.entries:
            data, options = paper.arguments_of(entry)
            written, located = [*entry.data, *entry.options.values()], [*data, *options.values()]
            for name, found in zip(written, located, strict=True):
                if isinstance(name, str) and (name != found or name in entry.data or os.path.isfile(found)):
                    self.files[name] = sources.on_disk(found)._replace(name=name)
        self._open_paper(paper)

    def open_uploads(self, section: Section | None, kind: str, uploads: Sequence[Source]) -> None:
        """The `kind` is "key", "answers", "own" for this analysis's own data, or "any"."""
        if section and kind == "key":
            try:
                section.import_key(uploads[0].path, next(iter(section.data), None))
            except InputError as error:
                raise InputError(str(error).replace(uploads[0].path, uploads[0].name)) from None
        elif section and kind == "answers":
            section.set_values({"answers": self._stored(uploads[0], [section])})
        elif section and kind == "own":
            section.data[:1] = [self._stored(sources.stacked(uploads), [section])]
        else:
            self._open_any(section, uploads)

    def _open_any(self, section: Section | None, uploads: Sequence[Source]) -> None:
        """A file takes the place of one of its name. Other data take that of the section's, wherever used."""
        tomls = [each for each in uploads if each.name.lower().endswith(".toml")]
        papers = [parse_paper(Path(each.path).read_bytes(), each.name) for each in tomls]
        names = {name for each in self.sections for name in _files_named(each)}
        for entry in (entry for paper in papers for entry in paper.entries):
            names.update(name for name in (*entry.data, *entry.options.values()) if isinstance(name, str))
        in_sight = _files_named(section) if section and not papers else []
        known = {name: each for each in uploads if (name := self._place_of(each, names, in_sight))}
        if papers or len(known) == len(uploads):
            self.files |= {name: source._replace(name=name) for name, source in known.items()}
        else:
            self._use(section, sources.stacked(uploads))
        for paper in papers:
            self._open_paper(paper)

    def _place_of(self, upload: Source, names: Collection[str], in_sight: Sequence[str]) -> str | None:
        """Which of these files an upload is. A browser sends no folder, so t1/a.csv looks like t2/a.csv.

        Of several, it is the one that the section in sight lacks, or else has.
        """
        alike = [name for name in names if Path(name).name == upload.name]
        if len(alike) > 1:
            alike = [name for name in in_sight if name in alike]
        return min(alike, key=lambda name: name in self.files, default=None)

    def _use(self, section: Section | None, source: Source) -> None:
        old = self.files.get(section.data[0]) if section and section.data else None
        if section is None or (old and old.is_example):
            self.append(Section(offered()["scale"], [self._stored(source, [])]))
            return
        users = [each for each in self.sections if section.data and each.data[:1] == section.data[:1]]
        name = self._stored(source, [section, *users])
        for each in (section, *users):
            each.data[:1] = [name]

    def _stored(self, source: Source, users: Sequence[Section]) -> str:
        """Keep a file for these sections, and return its name, which is not that of any other's file."""
        taken = {name for each in self.sections if each not in users for name in _files_named(each)}
        name = f"{new_id()}/{source.name}" if source.name in taken else source.name
        self.files[name] = source._replace(name=name)
        return name

    def _open_paper(self, paper: Paper) -> None:
        """Add those of its analyses that are not here already. If one is refused, none is added.

        One that has been changed since it was saved stays as it is, and the file's version follows it.
        """
        opened = [self._section_of(entry) for entry in paper.entries]
        if len(self.sections) == 1 and (only := self.sections[0]).is_blank:  # as opening data leaves it
            self.sections = [] if any(each.data == only.data for each in opened) else [only]
        unmatched, titles = list(self.sections), list(map(self.title_of, self.sections))
        for at, section in enumerate(opened):
            if twin := next(filter(section.makes_the_call_of, unmatched), None):
                unmatched.remove(twin)
                opened[at], twin.title = twin, twin.title or section.title
                continue
            if self.title_of(section) in titles:
                section.title = self.title_for_another(section, "as saved")
            self.sections.append(section)
        self.title, self.current = self.title or paper.title, opened[0]

    def _section_of(self, entry: Entry) -> Section:
        is_own_title = entry.title != form_of(entry.analysis).title  # any other follows the analysis
        section = Section(entry.analysis, list(entry.data), entry.title if is_own_title else "")
        section.set_values(entry.options)
        if isinstance(key := entry.options.get("key"), str) and key in self.files:
            section.import_key(self.files[key].path, next(iter(entry.data), None))
        return section

    def append(self, section: Section) -> None:
        self.sections.append(section)
        self.current = section

    def act(self, section: Section | None, name: str, *arguments: Any) -> None:
        """Do one of the `Actions`, unless its section has been removed meanwhile."""
        if (section or name == "example") and not name.startswith("_"):
            getattr(Actions(self, section or Section(offered()["scale"], [])), name)(*arguments)

    # What follows from the settings

    def section(self, id: Any) -> Section | None:
        return next((each for each in self.sections if each.id == id), None)

    def title_of(self, section: Section) -> str:
        return section.title or form_of(section.analysis).title

    def title_for_another(self, section: Section, mark: str) -> str:
        """'Calm (copy)', or if that is taken 'Calm (copy 2)'."""
        stem = re.sub(rf" \({mark}( \d+)?\)$", "", self.title_of(section))
        titles = (f"{stem} ({mark} {at})" if at > 1 else f"{stem} ({mark})" for at in count(1))
        return next(title for title in titles if title not in map(self.title_of, self.sections))

    def contents_of(self, section: Section) -> Contents | None:
        """None until the table has been read."""
        reading = self._reading(section)
        return self._contents.get(reading) if reading else Contents()

    def prompt_for(self, section: Section) -> str:
        """What the user must do before the analysis can run, if anything."""
        if absent := [name for name in section.data if name not in self.files]:
            return f"Open {absent[0]}, which holds the data of this analysis."
        needed = still_needed(section)
        return f"To begin, set {', and '.join(needed)}." if needed else ""

    def refresh(self) -> None:
        """After a change: a new job for each section whose call is no longer the same."""
        jobs: dict[Section | None, Job] = {
            each: self._job_for(each).after(self.jobs.get(each))
            for each in self.sections
            if not self.prompt_for(each)
        }
        for section, old in self.jobs.items():
            if jobs.get(section) is not old:
                old.stop()
        self.jobs, self._turn = jobs, object()
        self._worker.submit(self._work, self._turn)

    @property
    def is_busy(self) -> bool:
        return self._next_step(self._turn) is not None

    def close(self) -> None:
        self.sections, self.current = [], None
        self.refresh()
        self._worker.shutdown(wait=False, cancel_futures=True)

    def tickable(self, section: Section) -> Sequence[Column]:
        """The columns; or the values of the column that names the items, if one does."""
        contents = self.contents_of(section) or Contents()
        first = [each.name for each in contents.columns[:1]]
        naming = first if ON in section.texts("transpose") else section.texts("item")
        return list(map(Column, contents.levels_of(naming))) or contents.columns

    def item_names(self, section: Section) -> pd.Index:
        return pd.Index([each.name for each in self.tickable(section)], dtype=object)

    def _reading(self, section: Section) -> tuple[Any, ...] | None:
        source = self.files.get(next(iter(section.data), ""))
        return source and (source, *(next(iter(section.texts(name)), None) for name in ("sheet", "encoding")))

    def _job_for(self, section: Section) -> Job:
        data = [self.files[name] for name in section.data]
        try:
            with wording(partial(spelled, section.analysis)):
                options = section.options()
        except InputError as error:
            return Job(section.analysis, data, {"unreadable": error.finding}).refused(error)
        named = [name for name in ("key", "answers") if isinstance(options.get(name), str)]
        files = {name: self.files[options[name]] for name in named if options[name] in self.files}
        return Job(section.analysis, data, options, files)

    def _next_step(self, turn: object) -> Callable[[], object] | None:
        """Reading, running and drawing for the current section, and then running the others."""
        current, jobs = self.current, self.jobs
        job = jobs.get(current)
        if current and (reading := self._reading(current)) and reading not in self._contents:
            return partial(self._read, reading)
        if job and job.result and job.figure is None:
            return job.draw
        waiting = next((each for each in (job, *jobs.values()) if each and each.state == "waiting"), None)

        def must_yield() -> bool:
            return turn is not self._turn and self.jobs.get(self.current) is not waiting

        return partial(waiting.run, must_yield) if waiting else None

    def _read(self, reading: tuple[Any, ...]) -> None:
        try:
            self._contents[reading] = sources.contents_of(*reading)
        finally:
            self._contents.setdefault(reading, Contents())

    def _work(self, turn: object) -> None:
        while turn is self._turn and (step := self._next_step(turn)):
            try:
                step()
            except Exception:
                logging.getLogger(__name__).exception("The table could not be read, or the figure drawn.")
            self.n_steps_done += 1

    # Downloads

    def file_name(self, section: Section, ending: str, *, is_whole: bool = False) -> str:
        """A download is named after the file and, unless it is of the whole document, the analysis."""
        stem = Path(next(iter(section.data), "fastrel")).name.partition(".")[0]
        words = [stem, "" if is_whole else self.title_of(section), ending]
        return re.sub(r"[^\w.]+", "-", " ".join(words).replace(" .", ".")).replace("-.", ".").lstrip("-.")

    def download(self, section: Section, kind: str) -> "Future[tuple[str, bytes]]":
        """A file's name and contents, for the settings as they are now: it waits for their results."""
        what, _, form = kind.partition("-")
        sections = self.sections if what in ("all", "paper") else [section]
        ready: Future[tuple[str, bytes]] = Future()
        if what == "paper":
            ready.set_result((self.file_name(section, "analyses.toml", is_whole=True), self._paper()))
        elif what == "key":
            key = section.key or {"total": section.scale.fields()}
            ready.set_result((self.file_name(section, "key.json"), json.dumps(key, indent=2).encode()))
        elif what == "data":
            source = self.files[section.data[0]]
            ready.set_result((source.name, Path(source.path).read_bytes()))
        else:
            jobs = [(self.title_of(each), self.jobs.get(each)) for each in sections]
            ready = self._worker.submit(self._made, section, what, form, jobs)
            self.refresh()  # so that other sections' jobs give way
        return ready

    def command_of(self, section: Section) -> str:
        """The command that repeats an analysis, with the key as it is exported."""
        files = [shell_word(f"./{name}" if name.startswith("-") else name) for name in section.data]
        options = section.options() | ({"key": self.file_name(section, "key.json")} if section.key else {})
        off_anyway = [name for name, each in section.analysis.options.items() if each.default is False]
        flags = [as_flag(name, value) for name, value in options.items() if value or name not in off_anyway]
        return " ".join(["fastrel", section.analysis.command, *files, *flags])

    def _paper(self) -> bytes:
        entries = []
        for each in self.sections:
            try:
                with wording(partial(spelled, each.analysis)):
                    entries.append(Entry(each.analysis, self.title_of(each), each.data, each.options()))
            except InputError as error:
                raise InputError(f"{self.title_of(each)}: {error.finding}") from None
        return paper_text(Paper(entries, self.title)).encode(errors="backslashreplace")

    def _made(
        self, section: Section, what: str, form: str, jobs: list[tuple[str, Job | None]]
    ) -> tuple[str, bytes]:
        results = []
        for title, job in jobs:
            if job and job.state == "waiting":
                job.run()
            if job is None or job.result is None:
                raise InputError(f"“{title}” has no result. Mend or remove it first.")
            results.append(replace(job.result, title=title))
        if what == "estimates":
            return self.file_name(section, "estimates.csv"), csv_bytes(results[0].estimates)
        if what == "tidy":
            return self.file_name(section, "figures.csv"), csv_bytes(results[0].tidy())
        if what == "scores" and job:
            return self.file_name(section, f"{form}s.csv"), job.scores(form)
        name = self.file_name(section, f"report.{form}", is_whole=what == "all")
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            write_report(results, Path(folder, name), self.title or TITLE, details=self.details)
            if form in ("docx", "html"):
                return name, Path(folder, name).read_bytes()
            with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:  # with its figures
                for path in sorted(Path(folder).iterdir()):
                    archive.write(path, path.name)
            return f"{name}.zip", buffer.getvalue()


class Actions:
    """What the user does. The browser may call any public method, on the section that was in sight."""

    def __init__(self, document: Document, section: Section) -> None:
        self._document, self._section = document, section

    def select(self, id: int) -> None:
        self._document.current = self._document.section(id) or self._document.current

    def add(self) -> None:
        """A new analysis reads its file as the last one did."""
        self._document.append(new := Section(offered()["scale"], self._section.data[:1]))
        for name in ("sheet", "encoding", "na"):
            new.set_texts(name, self._section.texts(name))

    def example(self, name: str) -> None:
        """This alone is offered before there is any section."""
        form = form_of(analysis := offered()[name])
        assert form.example
        source = sources.example(form.example(), f"example-{analysis.command}.csv", self._document.folder)
        self._document.files.setdefault(source.name, source)
        self._document.append(section := Section(analysis, [source.name]))
        section.set_values(form.example_options)

    def copy(self) -> None:
        twin = deepcopy(section := self._section, {id(section.analysis): section.analysis})
        twin.id, twin.title = new_id(), self._document.title_for_another(section, "copy")
        self._document.append(twin)

    def remove(self) -> None:
        sections = self._document.sections
        del sections[at := sections.index(self._section)]
        self._document.current = sections[max(at - 1, 0)] if sections else None

    def rename(self, text: str) -> None:
        self._section.title = text.strip()

    def choose(self, name: str) -> None:
        self._section.analysis = offered()[name]
        del self._section.data[len(self._section.analysis.arguments) :]

    def set_texts(self, name: str, *texts: str) -> None:
        self._section.set_texts(name, [text.strip() for text in texts])

    def add_text(self, name: str, text: str) -> None:
        self.set_texts(name, *dict.fromkeys([*self._section.texts(name), text.strip()]))

    def drop_text(self, name: str, text: str) -> None:
        self._section.set_texts(name, [each for each in self._section.texts(name) if each != text])

    def tick(self, which: str, state: bool, *names: str) -> None:
        """`which` is "items" or "reverse". Both stay in the table's order."""
        scale, changed = self._section.scale.spell_out(self._names), set(names)
        ticked = scale.items if which == "items" else scale.reverse
        kept = [*(name for name in ticked if name not in changed), *(names if state else ())]
        place = {name: at for at, name in enumerate(self._names)}
        ticked[:] = sorted(kept, key=lambda name: place.get(name, len(place)))

    def facet(self, name: str, text: str) -> None:
        self._section.scale.spell_out(self._names).facet_of[name] = text.strip()

    def paste(self, text: str) -> None:
        """Names, ranges and patterns, a line or a comma apart, or else a space. A minus sign reverses."""
        names, scale = self._names, self._section.scale
        for line in filter(None, map(str.strip, re.split(r"[\r\n\t]", text))):
            if line in names:
                scale.items.append(line)
            elif len(split_list(line)) == 1 and all(word.lstrip("-") in names for word in line.split()):
                scale.items += line.split()
            else:
                scale.items += filter(None, split_list(line))
        scale.spell_out(names)

    def add_scale(self) -> None:
        """Before anything is ticked, it is the first scale that is wanted, and not a second."""
        if (scales := self._section.scales) != [Scale()]:
            scales.append(Scale())
        for at, scale in enumerate(scales):
            self.select_scale(at)
            self.rename_scale(scale.name or f"scale {at + 1}")

    def select_scale(self, at: int) -> None:
        self._section.scale_at = min(at, len(self._section.scales) - 1)

    def rename_scale(self, text: str) -> None:
        """Among several, each needs a name of its own, and none that of a key's field."""
        others = [each.name for each in self._section.scales if each is not self._section.scale]
        name = text.strip() or (f"scale {self._section.scale_at + 1}" if others else "")
        while name in (*others, "items", "scales"):
            name += "+"
        self._section.scale.name = name

    def remove_scale(self) -> None:
        section = self._section
        section.scales = [each for each in section.scales if each is not section.scale] or [Scale()]
        section.scale_at = max(section.scale_at - 1, 0)

    def follow(self, job_id: int, way: int) -> None:
        """Take a message's advice, unless the settings have changed since it was given."""
        if (job := self._document.jobs.get(section := self._section)) is None or job.id != job_id:
            return
        options = dict(job.ways[way].options)
        if section.key and "reverse" in options and (concerned := job.scales_advised(way)):
            advised = as_list(options.pop("reverse"))
            for scale in (each for each in section.scales if each.name in concerned):
                scale.spell_out(self._names).reverse = list(advised)
        section.set_values(options)

    def stop(self) -> None:
        if job := self._document.jobs.get(self._section):
            job.stop()

    def again(self) -> None:
        self.stop()
        self._document.jobs.pop(self._section, None)

    def show(self, tab: str) -> None:
        self._document.tab = tab

    def set_details(self, state: bool) -> None:
        self._document.details = state

    @property
    def _names(self) -> pd.Index:
        return self._document.item_names(self._section)


def _files_named(section: Section) -> list[str]:
    return [*section.data, *section.texts("key"), *section.texts("answers")]
