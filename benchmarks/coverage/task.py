"""The default intervals of task scores, of their retest reliability and of corrected correlations."""

from functools import partial

import numpy as np
import pandas as pd

import fastrel as fr
from benchmarks.coverage import Case, People
from benchmarks.harness import real_file

EFFECT = {"contrast": {"condition": (1, 0)}, "value": "rt", "correct": "correct", "limits": (200, 3000)}
conflict, accuracy = fr.simulate.conflict_model, fr.simulate.accuracy_model


def simulated(model, estimator, n_people=(30, 100), n_samples=1000):
    return fr.study(model=model, estimators=estimator, n_people=n_people, n_samples=n_samples, rng=7)


def with_their_trials(trials, options, batch):
    """The batch holds people's numbers. The target is the figure of them all."""
    task = partial(fr.task, person="person", split="exact", **options)
    rows, everyone = list(trials.groupby("person").indices.values()), task(trials)
    # As a population, these people have a variance with the divisor n.
    target = 1 - (1 - everyone.estimate) * len(rows) / (len(rows) - 1)
    figures = []
    for chosen in batch.data:
        own = [rows[each] for each in chosen]
        person = np.repeat(np.arange(len(own)), list(map(len, own)))
        result = task(trials.iloc[np.concatenate(own)].assign(person=person))
        figures.append([result.estimate, *result.interval])
    return fr.simulate.Estimate(*np.transpose(figures), target=target)


def real(name, options):
    """The first 120 trials of each condition in the first session."""
    trials = pd.read_csv(real_file(name)).query("session == 1 and condition != 'neutral'")
    trials = trials.groupby(["person", "condition"]).head(120)[["person", "condition", "correct", "rt"]]
    trials = trials.assign(condition=(trials["condition"] == "incongruent").astype(int))
    people = People(
        np.arange(trials["person"].nunique()), {"exact": partial(with_their_trials, trials, options)}
    )
    return simulated(people, "exact", n_samples=500)


def stop_signal(generator, n_people, n_stop=50, step=50, ssrt_sd=35, n_staircases=1, ssrt_noise=25):
    """Two runs of a race, with a stop signal on every fourth trial: (2, people, trials, rt and delay).

    A delay rises by `step` after a stop and falls after a response. Without a `step`, it is drawn afresh.
    """
    shape = 2, n_people, 4 * n_stop
    level, ssrt = generator.normal(400, 50, (n_people, 1)), generator.normal(220, ssrt_sd, n_people)
    times = generator.normal(level, 50, shape) + generator.exponential(100, shape)
    delays, current = np.full(shape, np.nan), np.full((n_staircases, *shape[:2]), 250.0)
    for number, trial in enumerate(range(3, shape[2], 4)):
        delay = current[number % n_staircases]
        delays[..., trial] = delay if step else generator.choice([100, 200, 300, 400], shape[:2])
        stopped = times[..., trial] > delays[..., trial] + generator.normal(ssrt, ssrt_noise, shape[:2])
        times[..., trial][stopped] = np.nan
        np.maximum(delay + np.where(stopped, step, -step), 0, out=delay)
    return np.stack([times, delays], axis=-1)


def stopping(people, **options):
    n_people, n_trials, _ = people.shape
    trials = pd.DataFrame(people.reshape(-1, 2), columns=["rt", "ssd"])
    trials = trials.assign(person=np.repeat(range(n_people), n_trials), stop=trials["ssd"].notna())
    return fr.task(
        trials, person="person", value="rt", stat="ssrt", signal={"stop": True}, delay="ssd", **options
    )


def stop_signal_study(**design):
    """The target is the correlation of two independent runs in 10,000 people, from whom samples are drawn."""
    runs = stop_signal(np.random.default_rng(0), 10_000, **design)
    first, second = (stopping(run, split="first-second").scores for run in runs)

    def estimate(batch):
        results = (stopping(sample, n_splits=64) for sample in batch.data)
        figures = [(each.estimate, *each.interval) for each in results]
        return fr.simulate.Estimate(*np.transpose(figures), target=first.corr(second))

    return simulated(People(np.concatenate(runs), {"ssrt": estimate}), "ssrt", n_samples=300)


STOP_SIGNALS = {
    "50 stop trials, a staircase": {},
    "32 stop trials, a staircase, like people": {"n_stop": 32, "ssrt_sd": 22},
    "64 stop trials, steps of 25 ms": {"n_stop": 64, "step": 25, "ssrt_sd": 22},
    "96 stop trials, four staircases": {"n_stop": 96, "n_staircases": 4, "ssrt_sd": 22, "ssrt_noise": 50},
    "64 stop trials, fixed delays": {"n_stop": 64, "step": 0},
}
CASES = [
    Case(
        "Task: difference of means",
        "40 trials, reliability .3",
        partial(simulated, conflict(40, effect_sd=33), "effect"),
    ),
    Case(
        "Task: difference of means",
        "40 trials, reliability .8, exponential true scores",
        partial(simulated, conflict(40, effect_sd=100, responses="skewed"), "effect"),
    ),
    Case(
        "Task: difference of means",
        "People of Hedge's Stroop task, 240 trials",
        partial(real, "hedge_stroop.csv.gz", EFFECT),
    ),
    Case(
        "Task: trimmed mean",
        "40 trials, at 2.5 SD",
        partial(simulated, conflict(40, level_sd=30), "trimmed-mean", n_samples=500),
    ),
    Case(
        "Task: difference of medians",
        "40 trials",
        partial(simulated, conflict(40, effect_sd=80), "median-effect", (100, 500), 500),
    ),
    Case("Task: accuracy", "50 trials, 96% correct", partial(simulated, accuracy(50, 0.96, 0.04), "exact")),
    Case(
        "Task: accuracy",
        "80 trials, 95% correct, and 3% of people at chance",
        partial(simulated, accuracy(80, 0.95, 0.03, 0.03), "exact"),
    ),
    Case(
        "Task: accuracy",
        "People of Hedge's flanker task, 240 trials",
        partial(real, "hedge_flanker.csv.gz", {"correct": "correct"}),
    ),
    *(Case("Task: SSRT", name, partial(stop_signal_study, **each)) for name, each in STOP_SIGNALS.items()),
    Case(
        "Task: retest ICC",
        "Two sessions, ICC .4",
        partial(simulated, conflict(40, 2, effect_sd=60), "retest", n_samples=500),
    ),
    Case(
        "Corrected correlation",
        "True .3, reliabilities .6",
        partial(simulated, conflict(40, 2, effect_sd=62, stability=0.3), "corrected", n_samples=500),
    ),
    Case(
        "Corrected correlation",
        "True .7, reliabilities .8, exponential true scores",
        partial(simulated, conflict(40, 2, effect_sd=100, responses="skewed"), "corrected", n_samples=500),
    ),
]
