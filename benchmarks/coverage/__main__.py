"""Remake the table in docs/coverage.md: every row, or those that hold all the words given."""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.coverage import Case, by_people, store
from benchmarks.harness import Unavailable

HEADER = "| Interval | Population | Samples | Coverage in % (people) |\n|---|---|---|---|\n"


def cases() -> list[Case]:
    names = sorted(each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)]))
    modules = (import_module(f"{__package__}.{name}") for name in names if name not in ("__main__", "alarms"))
    return [case for module in modules for case in module.CASES]


def start_of(case: Case) -> str:
    return f"| {case.interval} | {case.population} |"


def measure(case: Case) -> str:
    result = case.study()
    print(
        result.table.filter(["estimator", "n_people", "target_bias", "width", "n_undefined"]), file=sys.stderr
    )
    lowest = result.table.groupby("n_people")["coverage"].min()
    shares = by_people(lowest.index, (f"{100 * x:.1f}" for x in lowest))
    return f"{start_of(case)} {result.n_samples:,} | {shares} |\n"


for chosen in cases():
    if all(word.casefold() in start_of(chosen).casefold() for word in sys.argv[1:]):
        try:
            measured = measure(chosen)
        except Unavailable as error:
            print(f"{start_of(chosen)} kept as it is: {error}")
        else:
            print(measured, end="", flush=True)
            store(HEADER, measured, list(map(start_of, cases())))
