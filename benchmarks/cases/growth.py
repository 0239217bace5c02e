"""Ten times the work, beside ten runs of the usual size. A ratio near 1 or above means linear time."""

from collections.abc import Callable

import fastrel as fr
from benchmarks.harness import Job, best_of, case


def _tenfold(name: str, prepare: Callable[[int], Callable[[], object]]) -> None:
    @case(f"growth: {name}")
    def job() -> Job:
        return Job(
            prepare(10), "a tenth of it, x 10", lambda: 10 * best_of(prepare(1)), ratio=0.67, peak_mb=1500
        )


def _on_items(analysis: str, n_people: int, n_items: int, **options: object) -> Callable[[], object]:
    data = fr.simulate.items(n_people, n_items, responses="likert", missing=0.01).data
    return lambda: getattr(fr, analysis)(data, **options)


def _task(n_people: int) -> Callable[[], object]:
    trials = fr.simulate.stroop(n_people, accuracy=0.9).data
    return lambda: fr.task(trials, person="person", value="rt", correct="correct")


def _panel(n_people: int) -> Callable[[], object]:
    answers = fr.simulate.panel(n_people, attrition=0.1).data
    return lambda: fr.panel(answers, person="person", wave="wave")


_tenfold("alpha, 1,000,000 people", lambda k: _on_items("alpha", 100_000 * k, 20))
_tenfold("BCa, 300,000 people", lambda k: _on_items("alpha", 30_000 * k, 20, method="bca"))
_tenfold(
    "BCa, 100,000 resamples", lambda k: _on_items("alpha", 2800, 20, method="bca", n_resamples=10_000 * k)
)
_tenfold("splits, 20,000 resamples", lambda k: _on_items("split_halves", 1000, 20, n_resamples=2000 * k))
_tenfold(
    "splits, 10,000,000 random ones",
    lambda k: _on_items("split_halves", 500, 41, n_splits=10**6 * k, n_resamples=0),
)
_tenfold("best, 28,000 people", lambda k: _on_items("best_split", 2800 * k, 25))
_tenfold("scale, 280,000 people", lambda k: _on_items("scale", 28_000 * k, 25))
_tenfold("task, 20,000 people", lambda k: _task(2000 * k))
_tenfold("panel, 50,000 people", lambda k: _panel(5000 * k))
