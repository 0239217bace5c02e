"""Picking the best split overstates reliability. This measures by how much, and checks the correction.

Run: python split_selection_bias.py [number of samples]
"""

import sys

import fastrel as fr

n_samples = int(sys.argv[1]) if len(sys.argv) > 1 else 300

# One sample of 50 people, from a scale with three facets.
sample = fr.simulate.items(50, 12, "facets", responses="likert")
print(f"The true reliability is {sample.reliability:.3f}.\n")
print(fr.best_split(sample.data), end="\n\n")

# Many samples: the more splits one tries, the larger the bias, until it is corrected.
study = fr.study(
    model=["congeneric", "facets"],
    n_people=[50, 200],
    n_items=12,
    responses="likert",
    estimators=["alpha", "random", "best-of-10", "best-of-100", "max", "corrected"],
    n_samples=n_samples,
)
print(study)
study.plot().figure.savefig("split_selection_bias.png", dpi=150)
