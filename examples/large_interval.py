"""A BCa interval for alpha from a Parquet file: `python large_interval.py [PEOPLE]`.

A file too large for memory is read block by block by the same call.
"""

import sys
import tempfile
from pathlib import Path

import fastrel as fr

n_people = int(sys.argv[1]) if len(sys.argv) > 1 else 200_000
simulated = fr.simulate.items(n_people, 30, responses="likert")

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "answers.parquet"
    simulated.data.to_parquet(path)
    print(fr.alpha(path, method="bca"))

print(f"\nThese data are simulated; their population alpha is {simulated.alpha:.4f}.")
