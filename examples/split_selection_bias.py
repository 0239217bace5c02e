"""Picking the best split overstates reliability. This measures by how much, beside the other lower bounds.

Run: python split_selection_bias.py [number of samples]
"""

import sys

import fastrel as fr

n_samples = int(sys.argv[1]) if len(sys.argv) > 1 else 200

# One sample of 50 people, from a scale with three facets.
sample = fr.simulate.items(50, 12, "facets", responses="likert")
print(f"The true reliability is {sample.reliability:.3f}.\n")
print(fr.best_split(sample.data), end="\n\n")

# Many samples. Alpha, lambda2 and omega search nothing, and fall short where there are facets. The others
# search the sample: the harder they search, the more they overshoot, until that is corrected.
study = fr.study(
    model=["congeneric", "facets"],
    n_people=[50, 100, 200],
    n_items=12,
    responses="likert",
    estimators=["alpha", "lambda2", "omega", "lambda4-q05", "max", "corrected", "glb", "corrected-glb"],
    n_samples=n_samples,
)
print(study)
study.plot().figure.savefig("split_selection_bias.png", dpi=200)
