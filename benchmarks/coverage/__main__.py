"""Remake the table in docs/coverage.md: every row, or those that hold all the words given."""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.coverage import Case
from benchmarks.harness import Unavailable

PAGE = Path(__file__).parents[2] / "docs" / "coverage.md"
HEADER = "| Interval | Population | Samples | People | Coverage (%) |\n|---|---|---|---|---|\n"


def cases() -> list[Case]:
    names = sorted(each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)]))
    return [
        case for name in names if name != "__main__" for case in import_module(f"{__package__}.{name}").CASES
    ]


def start_of(case: Case) -> str:
    return f"| {case.interval} | {case.population} |"


def measure(case: Case) -> str:
    result = case.study()
    print(
        result.table.filter(["estimator", "n_people", "target_bias", "width", "n_undefined"]), file=sys.stderr
    )
    lowest = result.table.groupby("n_people")["coverage"].min()
    sizes, shares = " / ".join(f"{n:,}" for n in lowest.index), " / ".join(f"{100 * x:.1f}" for x in lowest)
    return f"{start_of(case)} {result.n_samples:,} | {sizes} | {shares} |\n"


def store(row: str) -> None:
    """Put one row in its place, so that an interrupted run keeps what it has measured."""
    before, _, rest = PAGE.read_text().partition(HEADER)
    table, gap, after = rest.partition("\n\n")
    known = [row.rstrip(), *table.splitlines()]
    rows = (next((line for line in known if line.startswith(start_of(case))), None) for case in cases())
    PAGE.write_text(before + HEADER + "\n".join(filter(None, rows)) + (gap + after or "\n"))


for chosen in cases():
    if all(word.casefold() in start_of(chosen).casefold() for word in sys.argv[1:]):
        try:
            measured = measure(chosen)
        except Unavailable as error:
            print(f"{start_of(chosen)} kept as it is: {error}")
        else:
            print(measured, end="", flush=True)
            store(measured)
