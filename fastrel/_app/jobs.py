"""One run of an analysis, with its messages in the page's terms."""

import logging
import re
import time
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import fastrel as fr
from fastrel._app.forms import spelled
from fastrel._app.settings import new_id
from fastrel._app.sources import Source
from fastrel._compute.progress import reporting_to
from fastrel._messages import InputError, WayOn, listing, wording
from fastrel._registry import Analysis
from fastrel._report.files import csv_bytes, with_row_labels
from fastrel._report.plots import picture
from fastrel._report.result import Result
from fastrel._report.view import View


class Message(NamedTuple):
    """`control` is the option that would mend it. `buttons` map a caption to one of the job's `ways`."""

    text: str
    serious: bool = False
    control: str = ""
    buttons: Mapping[str, int] = {}


class _Interrupted(BaseException):
    """Like KeyboardInterrupt, this passes every handler of an analysis."""


@dataclass(eq=False)
class Job:
    """When it is done, it has a `result` with its `view` and `notes`, or else a `refusal`.

    `files` are those that options name, such as a file of right answers.
    """

    analysis: Analysis
    sources: Sequence[Source]
    options: Mapping[str, Any]
    files: Mapping[str, Source] = field(default_factory=dict)
    id: int = field(default_factory=new_id)
    state: Literal["waiting", "done", "stopped"] = "waiting"
    started: float = field(default_factory=time.monotonic)
    progress: tuple[str, float] | None = None  # the loop under way, and the share of it that is done
    result: Result | None = None
    view: View | None = None
    notes: list[Message] = field(default_factory=list)
    refusal: Message | None = None
    ways: list[WayOn] = field(default_factory=list)
    figure: str | None = None  # a PNG in base 64; empty if it could not be drawn
    previous: "Job | None" = None  # whose result stays in sight while this one waits

    def after(self, old: "Job | None") -> "Job":
        """The section's `old` job if that has the same result, and else this one."""
        if old and (old.analysis, old.sources) == (self.analysis, self.sources):
            if repr((old.options, old.files)) == repr((self.options, self.files)):
                return old
            self.previous, old.previous = old if old.result else old.previous, None
        return self

    def stop(self) -> None:
        if self.state == "waiting":
            self.state = "stopped"

    def run(self, must_yield: Callable[[], bool] = lambda: False) -> "Job":
        """If it `must_yield` to other work, it is left waiting, to be run again."""

        def on_step(label: str, n_done: int, n_steps: int) -> None:
            if self.state == "stopped" or must_yield():
                raise _Interrupted
            self.progress = (label, n_done / n_steps) if n_done < n_steps else None

        self.started = time.monotonic()
        try:
            with wording(partial(spelled, self.analysis)), reporting_to(on_step):
                result = self.analysis.call(*(each.path for each in self.sources), **self._arguments())
                view = result.view()
        except _Interrupted:
            return self
        except InputError as error:
            return self.refused(error)
        except Exception as error:
            # The page must outlive a fault in one analysis.
            logging.getLogger(__name__).exception("The analysis failed.")
            return self.refused(
                InputError(f"fastrel failed with {error!r}. The details are in the terminal.")
            )
        # The call that repeats it names each file as the user would, and not as an upload.
        files = dict(zip(("data", "other"), self.sources, strict=False)) | dict(self.files)
        names = {argument: each.name for argument, each in files.items()}
        path = names.pop("data", None)
        self.notes = [self._message(each.finding, each.ways_on, each.serious) for each in view.notes]
        self.result = replace(result, path=path, options=result.options | names)
        self.view, self.state = view, "done"
        return self

    def refused(self, error: InputError) -> "Job":
        self.refusal, self.state = self._message(error.finding, error.ways_on, serious=True), "done"
        return self

    def draw(self) -> None:
        assert self.result is not None
        try:
            self.figure = b64encode(picture(self.result.draw, "png")).decode()
        finally:
            self.figure = self.figure or ""

    def scales_advised(self, way: int) -> set[str]:
        """The scales of a key whose notes give this one of the `ways`."""
        if not isinstance(result := self.result, fr.GroupedResult):
            return set()
        return {
            result.cells_of(label)[0]
            for label, each in result.groups.items()
            if any(self.ways[way] in note.ways_on for note in each.notes)
        }

    @property
    def kinds_of_score(self) -> dict[str, str]:
        """What `scores` can give, each with its caption."""
        if isinstance(self.result, fr.TaskResult):
            return {"mean": "Each person's score"}
        of_items = "item" in self.analysis.options and self.sources and not self.options.get("covariance")
        return {"mean": "Each person's mean", "sum": "Each person's sum"} if of_items else {}

    def scores(self, how: Any) -> bytes:
        """A CSV file with a row for each person."""
        if isinstance(self.result, fr.TaskResult):
            return csv_bytes(with_row_labels(self.result.scores.to_frame()))
        taken = {
            name: value for name, value in self._arguments().items() if name in vars(fr.score)["options"]
        }
        with wording(partial(spelled, self.analysis)):
            return csv_bytes(with_row_labels(fr.score(self.sources[0].path, how=how, **taken)))

    def _arguments(self) -> dict[str, Any]:
        return {**self.options, **{name: each.path for name, each in self.files.items()}}

    def _message(self, finding: str, ways_on: Sequence[WayOn], serious: bool) -> Message:
        for each in (*self.sources, *self.files.values()):  # an upload's folder means nothing to the user
            finding = finding.replace(each.path.removesuffix(Path(each.name).name), "")
        sentences, buttons, is_likeliest = [finding], {}, True
        for way in ways_on:
            settings = listing(spelled(self.analysis, *each, link="to") for each in way.options.items())
            verb = "set" if way.is_exact else "use"  # on a page, nothing is passed
            lead = re.sub(r"\bPass$", verb.title(), re.sub(r"\bpass$", verb, way.lead))
            with wording(partial(spelled, self.analysis)):
                sentences.append(str(way) if lead == way.lead else f"{lead} {settings}{way.tail}")
            is_new = any(self.options.get(name) != value for name, value in way.options.items())
            # After a likelier way that needs the user's own words, a button would be the easy and wrong one.
            is_likeliest &= way.is_exact
            if is_likeliest and is_new and way.options.keys() <= self.analysis.options.keys():
                buttons[f"Set {settings}"] = len(self.ways)
                self.ways.append(way)
        controls = (name for way in ways_on for name in way.options if name in self.analysis.options)
        return Message(" ".join(sentences), serious, next(controls, ""), buttons)
