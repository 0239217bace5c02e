"""The command line: parse, call, print. A command's flags come from the options of its Python call."""

import errno
import json
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

import fastrel
from fastrel import _registry
from fastrel._messages import InputError, as_flag, as_typed, flag_name, option, shell_word, wording
from fastrel._version import __version__

if TYPE_CHECKING:
    from fastrel._options import Option

_OWN_COMMANDS = {
    "run": "Every analysis of a file of analyses.",
    "app": "A page in your browser, where you tick items instead of typing.",
    "demo": "The splits command on built-in simulated data.",
}
_OUTPUTS = {
    "csv": "Write the tidy table.",
    "plot": "Write the figure (.png, .pdf or .svg).",
    "report": "Write a report (.html, .docx, .tex or .md).",
}
_OWN_OUTPUTS = {
    "scale": _OUTPUTS
    | {"items_csv": "Write the item table.", "sem_plot": "Draw the error of measurement at each total."},
    "measures": _OUTPUTS | {"maps": "Write the estimates (.npy), or every map (.npz)."},
    "score": {"csv": "Write the scores to a file."},
    "prophecy": {},
}
_DETAILS = "Add each scale's and group's own tables and figures to the report."
_DEMO_PEOPLE, _DEMO_ITEMS = 1000, 20
_INTERRUPTED = 130  # the shell's status for Ctrl-C
_as_json = partial(json.dumps, allow_nan=False, indent=2)


class _Refusal(click.ClickException):
    exit_code = 2


def _summaries() -> dict[str, str]:
    return dict(_registry.commands().values()) | _OWN_COMMANDS


class _Commands(click.Group):
    """Builds a command, and imports its analysis, only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_summaries())

    def get_command(self, ctx: click.Context | None, cmd_name: str) -> click.Command | None:
        if cmd_name in ("app", "run"):
            return _app if cmd_name == "app" else _run_file
        found = _registry.find("split_halves" if cmd_name == "demo" else cmd_name)
        return _command(cmd_name, found) if found and found.summary else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_summaries().items()))

    def main(self, *arguments: Any, **keywords: Any) -> Any:
        # On Windows click would expand a quoted glob, such as --items 'Q*', against the files at hand.
        keywords.setdefault("windows_expand_args", False)
        try:
            return super().main(*arguments, **keywords)
        except OSError as error:
            # Click ends quietly on a closed pipe, but Windows calls that an invalid argument.
            if error.errno != errno.EINVAL:
                click.echo(f"Error: The output is not complete: {error}.", err=True)
            sys.stdout = None  # or Python would try the rest again as it exits
            sys.exit(1)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="fastrel")
def main() -> None:
    """How reliable a score is, and how sure that answer is."""
    # The process is ours here, unlike in the library, so compiled kernels are kept.
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.join(cache, "fastrel"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")


@click.command("app", help=_OWN_COMMANDS["app"])
@click.argument("file", required=False, type=click.Path(exists=True))
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any that is free.")
@click.option("--no-browser", is_flag=True, help="Only print the page's address.")
def _app(file: str | None, port: int, no_browser: bool) -> None:
    if not all(map(find_spec, ("starlette", "uvicorn", "python_multipart"))):
        raise _Refusal('The page needs a web server. In the fastrel folder, run: pip install ".[app]"')
    from fastrel._app.server import serve

    with _plain_endings():
        serve(file, port, open_browser=not no_browser)


@click.command("run", help=_OWN_COMMANDS["run"])
@click.argument("file")
@click.option("--json", "as_json", is_flag=True, help="Print the results as a JSON list.")
@click.option("--report", metavar="FILE", help=_OUTPUTS["report"])
@click.option("--details", is_flag=True, help=_DETAILS)
def _run_file(file: str, as_json: bool, report: str | None, details: bool) -> None:
    from fastrel._paper import as_line, read_paper
    from fastrel._report.report import TITLE, write_report

    with wording(as_line), _plain_endings():
        paper = read_paper(file)
        data, options = zip(*map(paper.arguments_of, paper.entries), strict=True)
        outputs = {} if report is None else {"report": report}
        with wording(as_flag):
            _check_outputs(outputs, [file, *data], list(options), details)
        results = paper.results()
        try:
            if report:
                write_report(results, report, paper.title or TITLE, details=details)
        finally:
            if as_json:
                _print(_as_json([each.to_dict() for each in results]))
            else:
                _print("\n\n\n".join(map(str, results)))


def _command(name: str, analysis: _registry.Analysis) -> click.Command:
    from fastrel._options import options_for_reading

    offered, summary = analysis.options, _OWN_COMMANDS.get(name, analysis.summary)
    files = [
        click.Argument([argument], required=required)
        for argument, required in zip(("file", "other_file"), analysis.arguments.values(), strict=False)
    ]
    if name == "prophecy":
        files = [click.Argument([argument], type=float) for argument in analysis.arguments]
    if name == "demo":
        files, offered = [], {key: each for key, each in offered.items() if key not in options_for_reading()}
    outputs = _OWN_OUTPUTS.get(name, _OUTPUTS)
    flags = [flag for key, each in offered.items() if (flag := _flag(key, each))]
    if "executor" in offered:
        flags.append(click.Option(["--scheduler"], metavar="ADDRESS", help="A Dask scheduler to run on."))
    flags.append(click.Option(["--json", "as_json"], is_flag=True, help="Print the result as JSON."))
    flags += [
        click.Option([f"--{flag_name(key)}"], metavar="FILE", help=text) for key, text in outputs.items()
    ]
    if "report" in outputs:
        flags.append(click.Option(["--details"], is_flag=True, help=_DETAILS))
    run = partial(_run, analysis.call, [each.name or "" for each in files], outputs)
    return click.Command(name, callback=run, params=[*files, *flags], help=summary)


def _flag(name: str, declared: "Option") -> click.Option | None:
    """A flag that is not given has the value None, which leaves the default to the Python call."""
    words = flag_name(name)
    with wording(as_flag):
        text = re.sub(r"`(\w+)`", lambda match: option(match[1]), declared.help)
    if declared.default is not None and declared.default is not False:
        text += f"  [default: {as_typed(declared.default)}]"
    if declared.is_switch:
        spelling = f"--{words}" if declared.default is False else f"--{words}/--no-{words}"
        return click.Option([spelling, name], is_flag=True, default=None, help=text)
    if flag := declared.flag:
        parse = partial(_parsed, flag.parse)
        return click.Option(
            [f"--{words}", name], metavar=flag.metavar, multiple=flag.repeated, callback=parse, help=text
        )
    if declared.choices:
        return click.Option([f"--{words}", name], metavar="|".join(declared.choices), help=text)
    return None


def _parsed(parse: Callable[[Any], Any], _context: click.Context, _flag: click.Parameter, typed: Any) -> Any:
    try:
        return None if typed in (None, ()) else parse(typed)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _demo_data(as_json: bool) -> Any:
    simulated = fastrel.simulate.items(_DEMO_PEOPLE, _DEMO_ITEMS, "facets", responses="likert", missing=0.01)
    click.echo(
        f"Simulated data, not real people: five-point items "
        f"with a true reliability of {simulated.reliability:.3f}.\n",
        err=as_json,
    )
    return simulated.data


def _run(call: Callable[..., Any], arguments: list[str], writable: Iterable[str], /, **values: Any) -> None:
    """`values` holds the `arguments` and every flag, among them the outputs that are `writable`."""
    from fastrel._report.result import Result

    as_json, details, scheduler = (values.pop(name, None) for name in ("as_json", "details", "scheduler"))
    sources = [values.pop(name) for name in arguments] or [_demo_data(as_json)]
    outputs = {name: path for name in writable if (path := values.pop(name)) is not None}
    given = {name: value for name, value in values.items() if value is not None}
    with wording(as_flag), _plain_endings():
        if "sem_plot" in outputs and given.keys() & {"by", "key"}:
            raise InputError(
                f"{option('sem_plot')} draws one scale, so drop {option('by')} and {option('key')}."
            )
        _check_outputs(outputs, sources, given, details)
        with _dask_client(scheduler) as executor, warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=UserWarning, module="fastrel.cli")  # printed as notes
            result = call(*sources, **given, **({"executor": executor} if executor else {}))
        if isinstance(result, int | float):
            _print(json.dumps(result) if as_json else f"{round(result, 3):g}")
            return
        if not isinstance(result, Result):
            _give_scores(result, outputs.get("csv"), as_json=as_json)
            return
        # A closed pipe must not cost the files, nor a full disk the printout.
        try:
            _save(result, outputs, details)
        finally:
            _print(_as_json(result.to_dict()) if as_json else str(result))


def _check_outputs(outputs: dict[str, str], data: list[Any], options: Any, details: bool) -> None:
    """Refuse now what would fail after the analysis, or would replace its data or a file such as its key."""
    from fastrel._report.files import check_outputs
    from fastrel._report.report import protect_manuscript

    if "-" in outputs.values():
        raise InputError("Output flags such as --csv need a file name, not '-'. For a pipe, use --json.")
    if details and "report" not in outputs:
        raise InputError("--details adds to a report, so it needs --report.")
    named = filter(os.path.isfile, map(os.path.expanduser, _texts(options)))
    check_outputs(outputs, [*_texts(data), *named])
    if "report" in outputs:
        protect_manuscript(outputs["report"], "report")


def _give_scores(scores: Any, path: str | None, *, as_json: bool) -> None:
    """The notes go to stderr, so that the table can be piped."""
    from fastrel._report.files import csv_bytes, with_row_labels, write_whole
    from fastrel._report.view import notes_text

    click.echo(notes_text(scores.attrs["notes"]), err=True, nl=bool(scores.attrs["notes"]))
    table = with_row_labels(scores)
    if path:
        write_whole(path, csv_bytes(table))
    if as_json:
        _print(table.to_json(orient="records", double_precision=15))
    elif not path:
        _write(csv_bytes(table))


def _texts(value: Any) -> list[str]:
    """Every string in nested lists and dicts."""
    if isinstance(value, Mapping):
        return _texts(list(value.values()))
    if isinstance(value, list):
        return [text for each in value for text in _texts(each)]
    return [value] if isinstance(value, str) else []


@contextmanager
def _plain_endings() -> Iterator[None]:
    """No traceback for what is not our fault. Click itself ends quietly on a closed pipe."""
    try:
        yield
    except InputError as error:
        from fastrel._report.view import printable

        raise _Refusal("\n".join(map(printable, str(error).split("\n")))) from None
    except MemoryError:
        raise click.ClickException("Out of memory. Try a smaller --memory-mb, or a smaller job.") from None
    except KeyboardInterrupt:
        click.echo("\nInterrupted.", err=True)
        raise click.exceptions.Exit(_INTERRUPTED) from None


def _save(result: Any, outputs: dict[str, str], details: bool) -> None:
    from fastrel._report.files import csv_bytes, write_whole
    from fastrel._report.report import write_report

    if path := outputs.get("csv"):
        write_whole(path, csv_bytes(result.tidy()))
    if path := outputs.get("maps"):
        result.save(path)
    if path := outputs.get("items_csv"):
        write_whole(path, csv_bytes(_item_table(result)))
    for name, method in (("plot", "draw"), ("sem_plot", "draw_sem")):
        if path := outputs.get(name):
            from fastrel._report.plots import picture

            write_whole(path, picture(getattr(result, method), os.path.splitext(path)[1][1:].lower()))
    if path := outputs.get("report"):
        write_report([result], path, command=_command_line(), details=details)


def _item_table(result: Any) -> Any:
    import pandas as pd

    if isinstance(result, fastrel.GroupedResult):
        return pd.DataFrame(result.stacked(lambda each: _item_table(each).to_dict("records")))
    return result.items.reset_index(names="item")


def _command_line() -> str:
    """What was typed, unless another program is running this command."""
    typed = sys.argv[1:2] == [click.get_current_context().info_name]
    return " ".join(["fastrel", *map(shell_word, sys.argv[1:])]) if typed else ""


def _print(text: str) -> None:
    """A character that the console's encoding lacks is spelled out."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    _write(f"{text}\n".replace("\n", os.linesep).encode(encoding, "backslashreplace"))


def _write(contents: bytes) -> None:
    """All of it goes to standard output, or this raises OSError. One write may take only a part."""
    if sys.stdout is None:
        raise OSError("standard output is closed")
    rest = memoryview(contents)
    while rest:
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()


@contextmanager
def _dask_client(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            '--scheduler needs Dask. In the fastrel folder, run: pip install ".[dask]"'
        ) from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r}: {error}") from None
    with client:
        yield client
