"""How often the 95% intervals of `scale` and `compare_alphas` hold the population's value.

python examples/scale_coverage.py [SAMPLES [TABLE [RESPONSES]]], where TABLE is scale or compare.
"""

import sys

import numpy as np

import fastrel as fr

N_ITEMS = 10
SIZES = (50, 200)
SHOWN = ("alpha", "standardized_alpha", "omega", "lambda2", "lambda5", "lambda6")
DESIGNS = {
    "two groups": None,
    "two sets": (range(5), range(5, 10)),
    "one item less": (range(10), range(1, 10)),
}


def draw(n_people, responses, seed):
    return fr.simulate.congeneric(n_people, N_ITEMS, responses=responses, rng=seed)


def population(responses):
    """Rows whose covariance matrix is exactly the population's."""
    rows = np.random.default_rng(0).normal(size=(500, N_ITEMS))
    rows = np.linalg.qr(rows - rows.mean(0))[0]
    return rows @ np.linalg.cholesky(np.asarray(draw(10, responses, 0).covariance)).T


def holds(interval, truth):
    return interval[0] <= truth <= interval[1]


def scale_row(n_people, responses, n_samples):
    truth, hits = fr.scale(population(responses)).coefficients, []
    for seed in range(n_samples):
        result = fr.scale(draw(n_people, responses, seed).data.to_numpy(), n_resamples=499)
        hits.append(
            [[holds(each[name], truth[name]) for each in (result.intervals, result.bca)] for name in SHOWN]
        )
    return [f"{default:.1f} / {bca:.1f}" for default, bca in 100 * np.mean(hits, axis=0)]


def compare(rows, design):
    if design is None:
        return fr.compare_alphas(rows[: len(rows) // 2], rows[len(rows) // 2 :])
    return fr.compare_alphas(rows[: len(rows) // 2], items=list(design[0]), other_items=list(design[1]))


def compare_row(n_people, responses, n_samples):
    twice = np.tile(population(responses), (2, 1))
    samples = [draw(2 * n_people, responses, seed).data.to_numpy() for seed in range(n_samples)]
    cells = []
    for design in DESIGNS.values():
        truth = compare(twice, design).difference
        cells.append(
            f"{100 * np.mean([holds(compare(rows, design).interval, truth) for rows in samples]):.1f}"
        )
    return cells


def main(n_samples="10", only=None, responses=None):
    for table, header, row in (("scale", SHOWN, scale_row), ("compare", DESIGNS, compare_row)):
        if only in (None, table):
            print("\n| items | n |", " | ".join(header), "|\n" + "|---" * (len(header) + 2) + "|")
            for kind in [responses] if responses else ["normal", "skewed", "binary"]:
                for n_people in SIZES:
                    print(f"| {kind} | {n_people} |", " | ".join(row(n_people, kind, int(n_samples))), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
