"""What every command does around its analysis: set up, report bad input, print and save."""

import gc
import json
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

import fastrel
from fastrel._messages import InputError, command_line_wording

_INTERRUPTED = 130  # the shell's status for Ctrl-C


class _Refusal(click.ClickException):
    exit_code = 2


def run(
    analysis: str,
    *data: Any,
    as_json: bool,
    csv_path: str | None,
    plot_path: str | None,
    report_path: str | None,
    scheduler: str | None,
    items_path: str | None = None,
    other_inputs: Sequence[Any] = (),
    **options: Any,
) -> None:
    """Call `fastrel.<analysis>` with the flags that were given, leaving the defaults to it.

    No output may replace the data, the key or the files among `other_inputs`.
    """
    _prepare_jax()
    given = {name: value for name, value in options.items() if value is not None}
    paths = {"csv": csv_path, "items_csv": items_path, "plot": plot_path, "report": report_path}
    outputs = {name: path for name, path in paths.items() if path is not None}
    with command_line_wording(), _plain_endings():
        if outputs:
            inputs = (*data, given.get("key"), *other_inputs)
            _check(outputs, [each for each in inputs if isinstance(each, str)])
        with _dask_client(scheduler) as executor:
            result = _loaded(analysis)(*data, executor=executor, **given)
        # A closed pipe must not cost the files, nor a full disk the printout.
        try:
            _save(result, outputs)
        finally:
            _print(json.dumps(result.to_dict(), allow_nan=False, indent=2) if as_json else str(result))


def _loaded(analysis: str) -> Any:
    """Imports make many objects and no garbage. Not searching them saves a tenth of a short run."""
    if analysis in vars(fastrel):
        return getattr(fastrel, analysis)
    gc.disable()
    try:
        return getattr(fastrel, analysis)
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _plain_endings() -> Iterator[None]:
    """No traceback for what is not our fault. Click itself ends quietly on a closed pipe."""
    try:
        yield
    except InputError as error:
        from fastrel._output.text import printable

        raise _Refusal("\n".join(map(printable, str(error).split("\n")))) from None
    except MemoryError:
        raise click.ClickException("Out of memory. Try a smaller --memory-mb, or a smaller job.") from None
    except KeyboardInterrupt:
        click.echo("\nInterrupted.", err=True)
        raise click.exceptions.Exit(_INTERRUPTED) from None


def _check(outputs: dict[str, str], inputs: list[str]) -> None:
    from fastrel._output.files import check_outputs

    if "-" in outputs.values():
        raise InputError("Output flags such as --csv need a file name, not '-'. For a pipe, use --json.")
    check_outputs(outputs, inputs)


def _save(result: Any, outputs: dict[str, str]) -> None:
    from fastrel._output.files import csv_bytes, write_whole

    if path := outputs.get("csv"):
        write_whole(path, csv_bytes(result.tidy()))
    if path := outputs.get("items_csv"):
        write_whole(path, csv_bytes(_item_table(result)))
    if path := outputs.get("plot"):
        from fastrel._output.plots import picture

        write_whole(path, picture(result.draw, os.path.splitext(path)[1][1:].lower()))
    if path := outputs.get("report"):
        from fastrel._output.report import page

        write_whole(path, page([result], command=_command_line()).encode())


def _item_table(result: Any) -> Any:
    if isinstance(result, fastrel.GroupedResult):
        return result.stacked(lambda each: _item_table(each).to_dict("records"))
    return result.items.reset_index(names="item")


def _command_line() -> str:
    """What was typed, unless another program is running this command."""
    typed = sys.argv[1:2] == [click.get_current_context().info_name]
    return shlex.join(["fastrel", *sys.argv[1:]]) if typed else ""


def _print(text: str) -> None:
    """A character that the console's encoding lacks is spelled out."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))


def _prepare_jax() -> None:
    """The process is ours here, unlike in the library: share the GPU, and keep compiled kernels."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.join(cache, "fastrel"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")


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
