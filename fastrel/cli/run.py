"""What every command does around its analysis: set up, report bad input, print and save."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

import fastrel
from fastrel._messages import InputError, command_line_wording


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
    **options: Any,
) -> None:
    """Call `fastrel.<analysis>` with the flags that were given, leaving the defaults to it."""
    _prepare_jax()
    given = {name: value for name, value in options.items() if value is not None}
    with command_line_wording():
        try:
            with _dask_client(scheduler) as executor:
                result = getattr(fastrel, analysis)(*data, executor=executor, **given)
        except InputError as error:
            raise _Refusal(str(error)) from None
        click.echo(json.dumps(result.to_dict(), allow_nan=False, indent=2) if as_json else str(result))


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
