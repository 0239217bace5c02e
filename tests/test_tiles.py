"""The tile loop: order, bounds, progress, Ctrl-C, and other machines."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from types import SimpleNamespace

import numpy as np
import pytest
from analyses import ANALYSES, assert_same
from support import command, one_factor, run_python

import fastrel as fr
from fastrel._compute import progress
from fastrel._compute import tiles as tile_loop
from fastrel._compute.settings import Settings
from fastrel._compute.tiles import run_tiles


class CountsPickling:
    sent = 0

    def __call__(self, tile):
        return tile * tile

    def __reduce__(self):
        CountsPickling.sent += 1
        return partial, (pow,), (pow, (), {"exp": 2}, None)


def test_results_keep_their_order_and_few_tiles_are_in_flight():
    made = []

    def tiles():
        for tile in range(50):
            made.append(tile)
            yield tile

    def slower_at_first(tile):
        time.sleep(0.01 * (tile % 5 == 0))
        return tile

    with ThreadPoolExecutor(3) as pool:
        for done, result in enumerate(
            run_tiles(slower_at_first, tiles(), 50, Settings(executor=pool), label="", threads=False)
        ):
            assert result == done and len(made) <= done + 6
    assert not tile_loop._jobs_on_this_worker


def test_a_job_is_sent_to_each_worker_about_once():
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        results = list(
            run_tiles(CountsPickling(), range(200), 200, Settings(executor=pool), label="", threads=False)
        )
    assert results == [tile**2 for tile in range(200)]
    assert 2 <= CountsPickling.sent <= 8


def test_progress_shows_the_time_left_only_when_asked(capsys):
    scores = one_factor(100, 18)
    fr.split_halves(scores, n_resamples=70)
    assert capsys.readouterr() == ("", "")
    fr.split_halves(scores, n_resamples=70, progress=True, memory_mb=2)
    printed = capsys.readouterr()
    assert printed.out == "" and "Splits in resamples" in printed.err and "[00:00<" in printed.err


def test_many_groups_get_a_bar(capsys):
    fr.scale(fr.simulate.items(90, 4).data.assign(site=np.arange(90) % 3), by="site", progress=True)
    assert "Groups:   0%" in capsys.readouterr().err


def test_a_step_without_a_bar_shows_a_clock_and_then_clears_it(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.001)
    shown = ""
    with progress.watching(True):
        for _ in range(3000):
            if shown := capsys.readouterr().err:
                break
            time.sleep(0.01)
    assert shown.startswith("\rWorking [00:") and capsys.readouterr().err.endswith("    \r")


def test_a_cluster_that_starts_empty_is_used_as_it_grows(monkeypatch):
    monkeypatch.setattr(tile_loop, "_RECOUNT_SECONDS", -1)
    workers, made, ahead = {}, [], []
    with ThreadPoolExecutor(1) as pool:
        client = SimpleNamespace(status="running", nthreads=lambda: workers, get_executor=lambda pure: pool)
        tiles = (made.append(tile) or tile for tile in range(40))
        for tile in run_tiles(abs, tiles, 40, Settings(executor=client), label="", threads=False):
            ahead.append(len(made) - tile)
            workers.update(first=2, second=3)
    assert (ahead[0], max(ahead), len(ahead)) == (2, 10, 40)


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C cannot be sent to one process alone")
def test_ctrl_c_ends_a_long_command_cleanly(tmp_path):
    path = tmp_path / "long.csv"
    fr.simulate.items(100, 46).data.to_csv(path, index=False)
    line = [
        sys.executable,
        "-c",
        # A test run in the background inherits an ignored SIGINT.
        "import signal, fastrel.cli as c; signal.signal(signal.SIGINT, signal.default_int_handler); c.main()",
        "splits",
        path,
        "--n-splits",
        "all",
        "--n-resamples",
        "0",
        "--progress",
    ]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            shown = b""
            while b"tile/s, " not in shown and b" 3/" not in shown and len(shown) < 500:
                shown += process.stderr.read(1) or b"?"
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode in (1, 130) and out == b"" and b"Traceback" not in err


def study(**options):
    return fr.study(n_people=40, n_items=6, n_samples=60, n_resamples=50, **options)


@pytest.mark.parametrize("call", [*ANALYSES.values(), study], ids=[*ANALYSES, "study"])
def test_a_cluster_gives_one_machines_result(call, client):
    before = len(client.get_task_stream())
    assert_same(call(executor=client), call(), 1e-12)
    assert len(client.get_task_stream()) > before


def test_the_command_line_uses_a_scheduler(client, csv_of):
    path = csv_of(fr.simulate.items(100, 8).data)
    alone = command("splits", path)
    assert command("splits", path, "--scheduler", client.scheduler.address).stdout == alone.stdout != ""


@pytest.mark.slow
def test_a_killed_worker_changes_nothing(client):
    scores, pids = one_factor(200, 18), client.run(os.getpid)
    start, killed_after = len(client.get_task_stream()), []

    def kill_one_mid_job():
        while (done := len(client.get_task_stream()) - start) < 8:
            time.sleep(0.01)
        os.kill(min(pids.values()), getattr(signal, "SIGKILL", signal.SIGTERM))
        killed_after.append(done)

    threading.Thread(target=kill_one_mid_job, daemon=True).start()
    options = {"n_resamples": 600, "memory_mb": 0.3}
    result = fr.split_halves(scores, executor=client, **options)
    assert killed_after[0] < len(client.get_task_stream()) - start - 8
    np.testing.assert_allclose(
        result.resamples, fr.split_halves(scores, **options).resamples, rtol=0, atol=1e-12
    )


def test_bundled_tiles_travel_together_and_keep_their_order():
    class Counting(ThreadPoolExecutor):
        n_tasks = 0

        def submit(self, *arguments):
            self.n_tasks += 1
            return super().submit(*arguments)

    with Counting(2) as pool:
        parts = run_tiles(
            abs, range(1003), 1003, Settings(executor=pool), label="", threads=False, bundled=True
        )
        assert list(parts) == list(range(1003)) and pool.n_tasks < 25


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_that_the_caller_frees_after_a_call_is_returned():
    code = """
import numpy as np, fastrel as fr
def resident_mb():
    return int(open("/proc/self/statm").read().split()[1]) / 256
fr.split_halves(fr.simulate.items(100, 6).data, n_resamples=50)
before = resident_mb()
arrays = [np.ones(2**21) for _ in range(13)]
last = arrays.pop()  # on the heap, it would hold all the others in place
assert resident_mb() - before > 150
del arrays
assert resident_mb() - before < 50, resident_mb() - before
"""
    run_python("-c", code)
