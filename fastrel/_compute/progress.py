"""Progress on stderr: a bar for each counted loop, and a clock while no such loop is running."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Step = TypeVar("Step")

_QUIET_SECONDS, _TICK_SECONDS = 1.0, 0.3
_CLOCK = "Working [{:02.0f}:{:02.0f}]"
_listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)
_progress: ContextVar[bool | None] = ContextVar("progress", default=None)  # as the running call was told
_open_bars: list[Any] = []
_drawing = threading.Lock()


@contextmanager
def watching(progress: bool | None) -> Iterator[None]:
    """Around a whole public call, so that it shows signs of life however long any one step takes."""
    token, done = _progress.set(progress), threading.Event()
    clock = threading.Thread(target=_tick_until, args=(done,), name="fastrel-clock", daemon=True)
    if shown := _is_shown(progress):
        clock.start()
    try:
        yield
    finally:
        _progress.reset(token)
        if shown:
            done.set()
            clock.join()


@contextmanager
def reporting_to(listener: Callable[[str, int, int], None]) -> Iterator[None]:
    """In place of a bar, each loop calls `listener(label, n_done, n_steps)`, which may raise to stop it."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def counted(
    steps: Iterable[Step], n_steps: int, label: str, unit: str, progress: bool | None = None
) -> Iterator[Step]:
    """The same steps, with a bar. Unless `progress` is given, the public call's own option decides."""
    if listener := _listener.get():
        listener(label, 0, n_steps)
        for n_done, step in enumerate(steps, 1):
            yield step
            listener(label, n_done, n_steps)
        return
    progress = _progress.get() if progress is None else progress
    if n_steps < 2 or not _is_shown(progress):
        yield from steps
        return
    from tqdm import tqdm

    delay = 0.0 if progress else _QUIET_SECONDS
    with tqdm(desc=label, total=n_steps, unit=unit, leave=False, delay=delay, miniters=0) as bar:
        _open_bars.append(bar)
        try:
            for step in steps:
                yield step
                with _drawing:
                    bar.update()
        finally:
            with _drawing:
                _open_bars[:] = [each for each in _open_bars if each is not bar]


def _tick_until(done: threading.Event) -> None:
    start, line = time.monotonic(), ""
    while not done.wait(_TICK_SECONDS):
        seconds = time.monotonic() - start
        with _drawing:
            for bar in _open_bars:
                bar.update(0)
            if seconds >= _QUIET_SECONDS and all(
                bar.format_dict["elapsed"] < bar.delay for bar in _open_bars
            ):
                line = _CLOCK.format(*divmod(int(seconds), 60))
                print(f"\r{line}", end="", file=sys.stderr, flush=True)
    if line:
        print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)


def _is_shown(progress: bool | None) -> bool:
    if progress is not None:
        return progress
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
