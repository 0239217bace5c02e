"""One case measured, as a row of a Markdown table."""

import pkgutil
import resource
import sys
from importlib import import_module

from benchmarks import cases
from benchmarks.harness import CASES, Unavailable, best_of, once

HEADER = "| Case | First call | Warm | Peak MB | Peer | Its time | Ratio | Target |\n" + "|---" * 8 + "|"


def load_cases(wanted: str = "") -> list[str]:
    """The GPU's cases load alone, since its machine may lack what the others import."""
    modules = [each.name for each in pkgutil.iter_modules(cases.__path__)]
    for module in ["gpu"] if wanted.startswith("gpu:") else modules:
        import_module(f"{cases.__name__}.{module}")
    return list(CASES)


def measure(name: str) -> tuple[str, bool]:
    """The row, and whether every target was met."""
    load_cases(name)
    try:
        job = CASES[name]()
        first, warm, peak = once(job.run), best_of(job.run, job.repeat_for), _peak_mb()
        peer = job.peer_seconds() if job.peer_seconds else None
    except Unavailable as reason:
        return f"| {name} | not run: {reason} | | | | | | |", True
    targets = {}
    if job.ratio and peer and warm >= job.quick_enough:
        targets[f"{job.ratio:,g}x"] = peer / warm >= job.ratio
    if job.first_ratio and peer:
        targets[f"first call {job.first_ratio:,g}x"] = peer / first >= job.first_ratio
    if job.seconds:
        targets[f"{job.seconds:g} s"] = warm <= job.seconds
    if job.peak_mb:
        targets[f"{job.peak_mb:,.0f} MB"] = peak <= job.peak_mb
    cells = [
        name,
        _duration(first),
        _duration(warm),
        f"{peak:,.0f}",
        job.peer,
        _duration(peer) if peer else "",
        f"{_figures(peer / warm)}x" if peer else "",
        ", ".join(target if met else f"{target} **missed**" for target, met in targets.items()),
    ]
    return f"| {' | '.join(cells)} |", all(targets.values())


def _peak_mb() -> float:
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def _figures(value: float) -> str:
    return f"{float(f'{value:.2g}' if value < 100 else f'{value:.3g}'):,.10g}"


def _duration(seconds: float) -> str:
    return f"{_figures(seconds)} s" if seconds >= 0.1 else f"{_figures(1000 * seconds)} ms"
