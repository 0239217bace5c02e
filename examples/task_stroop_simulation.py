"""Green et al.'s (2016) Stroop simulation: what each split estimates, in the population and in samples.

python examples/task_stroop_simulation.py [SIMULEES]; the paper has 5000000.
"""

import sys

import fastrel as fr

CONDITIONS = ["autocorrelation", "accuracy"]
n_simulees = int(sys.argv[1]) if sys.argv[1:] else 200_000

table = fr.simulate.stroop_table(n_simulees)
table["cell"] = [f"{row.estimate:.3f} ({row.retained:.0%})" for row in table.itertuples()]
print(f"{n_simulees:,} simulees: coefficient (share of people retained)")
print(table.pivot_table("cell", "coefficient", CONDITIONS, "first", sort=False).to_string())

study = fr.study(
    model="stroop",
    vary={"accuracy": [1.0, 0.8], "autocorrelation": [0.0, 0.3]},
    n_people=100,
    n_samples=1000,
    estimators=list(fr.simulate.stroop_model().estimators),
).tidy()
study["cell"] = [f"{row.mean:.3f} ({row.rmse:.3f})" for row in study.itertuples()]
print("\n1,000 samples of 100: mean (RMSE against the true reliability)")
print(study.pivot_table("cell", "estimator", CONDITIONS, "first", sort=False).to_string())
