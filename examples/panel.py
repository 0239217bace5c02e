"""How far correlated errors inflate alpha in a panel, and what averaging over every split gains.

python examples/panel.py [FIGURE.png]
"""

import sys

import numpy as np

import fastrel as fr

long = {"person": "person", "wave": "wave"}

sample = fr.simulate.panel(
    3000, responses="likert", true_variance=[0.4, 0.5, 0.65], error_variance=[1.4, 1, 1], attrition=0.1
)
result = fr.panel(sample.data, **long)
print(result)
print("\nTrue reliability:", np.round(sample.reliability, 3))
if len(sys.argv) > 1:
    result.plot().figure.savefig(sys.argv[1], dpi=110)

# The choice of split matters when items differ. Here they carry unequal weight.
print("\nThe first wave of 5,330 people and 12 unequal items")
data = fr.simulate.panel(5330, stability=0.9).data
data.iloc[:, 2:] *= np.linspace(0.2, 1.8, 12)
every, many = (fr.panel(data, **long, split=split) for split in ("all", 10_000))
for name in ("GS", "GSAL"):
    one_split = many.one_split_se[name][0]
    share = many.split_variance[name][0] / one_split**2
    print(f"{name}: SE {every.se[name][0]:.4f} over every split")
    print(f"  with one random split {one_split:.4f}, {share:.0%} of its variance from the choice of split")
