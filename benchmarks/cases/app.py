"""What the page's server does for one tick: read the file, analyse it, draw the figure and write the page."""

import time
from itertools import cycle

import fastrel as fr
from benchmarks.harness import Job, case, scratch
from fastrel._app import sources
from fastrel._app.document import Document
from fastrel._app.server import html_of


@case("app: a tick, 20 items, 2,000 people, with ten analyses open")
def tick() -> Job:
    answers = fr.simulate.items(2000, 20, responses="likert", missing=0.01).data
    document, states = Document(str(scratch().name)), cycle([False, True])
    document.open_path(sources.example(answers, "answers.csv", document.folder).path)
    section = document.sections[0]
    section.set_values({"items": list(answers)})
    for _ in range(9):
        document.act(section, "copy")
    document.act(section, "select", section.id)

    def answer() -> bytes:
        document.act(section, "tick", "items", next(states), "Q1")
        document.refresh()
        while document.is_busy:
            time.sleep(0.002)
        return html_of("page", document, "")

    answer()
    return Job(answer, seconds=0.5)
