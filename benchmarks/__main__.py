"""`python -m benchmarks [WORDS]`: time the cases whose names hold the words, each in a new process."""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.report import HEADER, load_cases, measure


def main() -> None:
    print(HEADER)
    missed = False
    for name in load_cases(" ".join(sys.argv[1:])):
        if all(word in name for word in sys.argv[1:]):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                row, met = process.submit(measure, name).result()
            print(row, flush=True)
            missed |= not met
    sys.exit(missed)


if __name__ == "__main__":
    main()
