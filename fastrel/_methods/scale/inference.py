"""Every coefficient of a scale, with its standard error and interval."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from fastrel._compute.limits import MAX_TABLE_CELLS
from fastrel._compute.passes import in_batches
from fastrel._compute.settings import Settings
from fastrel._inference.alpha import alpha_statistic
from fastrel._inference.infer import Estimates, infer
from fastrel._inference.moments import Covariance, Moments, correlations
from fastrel._inference.statistic import MOST_REPLICATES, RELIABILITY, Limits, NormalTheory, Statistic
from fastrel._load.items import ItemScores
from fastrel._messages import Note, count, listing
from fastrel._methods.scale.coefficients import ALPHA_AGAIN, OVERFITTED, Coefficients, Matrices
from fastrel._methods.scale.items import Items
from fastrel._methods.scale.one_factor import Ordinal
from fastrel._methods.two_scores import ScoredPeople
from fastrel._report.view import number
from fastrel._table.profile import prorated

Family: TypeAlias = Callable[[Matrices], Coefficients]  # coefficients that are computed together

# A replicate costs a few passes over a J x J matrix, so a long scale gets fewer.
_CELLS_OF_REPLICATES, _FEWEST_REPLICATES = 2**21, 256
_DIRECTIONS, _STEP = 2048, 1e-5
_NOTABLE_BIAS = 0.02
_WEAKEST_TIE = 0.05  # so that no item that someone answered counts for nothing
_REPORTED = ("alpha", "omega", "omega_total", "omega_hierarchical", "categorical_omega", "ordinal_omega")


class Figure(NamedTuple):
    """One coefficient. The last two fields need resamples."""

    value: float
    se: float = np.nan
    interval: tuple[float, float] | None = None
    bca: tuple[float, float] | None = None
    resamples: np.ndarray | None = None

    def times(self, factor: float) -> "Figure":
        def scaled(field: Any) -> Any:
            return tuple(map(scaled, field)) if isinstance(field, tuple) else field * factor

        return Figure(*(None if field is None else scaled(field) for field in self))  # type: ignore[arg-type]


def infer_all(
    items: Items, families: Sequence[Family], ordinal: Ordinal | None, method: str, settings: Settings
) -> list[Estimates]:
    """Alpha's estimates, those of the `families`, and any ordinal ones."""
    cov, n_people, scores = items.cov, items.n_people, items.scores
    rows = scores.fitted if scores else None
    moments = scores.moments if scores else Moments(len(cov))
    covariance = scores.covariance if scores else Covariance.of_matrix(cov, n_people)
    # Alpha is inferred by itself, so that it is exactly what `fastrel.alpha` gives.
    alpha = alpha_statistic(moments, covariance, n_people)
    of_alpha = infer(rows, alpha, "feldt" if method == "normal" else method, settings)
    # Coupling describes the answers' tails, which trouble every coefficient as they do alpha.
    coupling = float(np.array(of_alpha.jackknife.coupling)[0]) if scores else 0.0
    most_replicates = int(np.clip(_CELLS_OF_REPLICATES // cov.size, _FEWEST_REPLICATES, MOST_REPLICATES))

    def statistic(function: Callable[[Any], Coefficients], own: Any, of_sums: Any, **more: Any) -> Statistic:
        with np.errstate(all="ignore"):
            estimate = function(own)
        return Statistic(
            names=list(estimate),
            estimate=_stacked(estimate)[0],
            value=lambda sums: _stacked(function(of_sums(sums))),
            scale=RELIABILITY,
            coupling=coupling,
            most_replicates=most_replicates,
            **more,
        )

    def of_covariances(covs: np.ndarray) -> Coefficients:
        matrices = Matrices.of(covs, cov.diagonal())
        return {name: values for family in families for name, values in family(matrices).items()}

    smooth = statistic(
        of_covariances,
        cov[None],
        lambda sums: moments.covariance(sums).matrix,
        features=moments,
        overfitted=OVERFITTED,
    )
    theory = partial(_normal_theory, of_covariances, smooth, cov, n_people, settings)
    found = [of_alpha, infer(rows, replace(smooth, normal_theory=cache(theory)), method, settings)]
    of_alpha.share_resamples(found[1], [ALPHA_AGAIN])
    if scores and ordinal:
        own, features, of_sums, _ = ordinal.polychoric
        of_polychorics = statistic(ordinal.coefficients, own, of_sums, features=features)
        found.append(infer(scores.sample, of_polychorics, method, settings))
    return found


def scored_people(
    items: Items,
    families: Sequence[Family],
    inferred: Sequence[Estimates],
    ordinal: Ordinal | None,
    name: str,
) -> ScoredPeople | None:
    """What `fastrel.correlate` needs to refit the coefficient `name`. None for a table too large to keep."""
    scores = items.scores
    if scores is None or scores.ids is None or scores.n_people * len(scores.names) > MAX_TABLE_CELLS:
        return None
    statistic = next(each.statistic for each in inferred if name in each.statistic.names)
    selected = scores.fitted.n_people > scores.n_people
    sample = scores.sample if selected else scores.fitted
    if ordinal and statistic is inferred[-1].statistic:
        features = statistic.features
        reliability = partial(_refitted, name, ordinal.coefficients, ordinal.polychoric.of_sums)
    else:
        # Selected people are described as they are, without those who never reached the scale.
        features = moments = Moments.of(scores.sample, gaps=scores.gaps) if selected else scores.moments
        of_sums = partial(_matrices, moments, items.cov.diagonal())
        with np.errstate(all="ignore"):
            family = next(each for each in families if name in each(items.matrices))
        reliability = partial(_refitted, name, family, of_sums)
    rows = np.array(sample.rows[0 : scores.n_people], dtype=float)
    answers = rows[:, : len(scores.names)]  # any auxiliary columns follow
    return ScoredPeople(
        name=f"mean of {listing(scores.names, 3)}",
        labels=scores.ids,
        scores=prorated(answers, weights=items.weights),
        sample=replace(sample, rows=rows),
        selected=selected,
        features=features,
        reliability=reliability,
        marks=answers,
        completed=completing(scores)(answers) if scores.gaps else None,
        most_replicates=statistic.most_replicates,
    )


def completing(scores: ItemScores) -> Callable[[np.ndarray], np.ndarray]:
    """A function from answers with blanks (n, J) to the two rows of `ScoredPeople.completed`.

    A person's answers are weighted to hold as much of the true score as the full total does: each item counts
    by its tie to the others, and for more if fewer people answered it.
    """
    cov, means, n_answers = scores.covariance.matrix, scores.means, scores.n_answers
    with_others = (correlations(cov, of_constant=0).sum(1) - 1) / (len(cov) - 1)
    loadings = np.maximum(with_others, _WEAKEST_TIE) * np.sqrt(cov.diagonal().clip(1e-100))

    def of_block(answers: np.ndarray) -> np.ndarray:
        weights = ~np.isnan(answers) / n_answers
        with np.errstate(all="ignore"):  # as a decorator, it could not be sent to workers
            weights *= loadings.sum() / (weights @ loadings)[:, None]
        totals = np.vecdot(weights, np.nan_to_num(answers - means))
        return np.stack([totals, np.vecdot(weights @ cov, weights) / cov.sum()])

    return of_block


def _matrices(moments: Moments, usual_variances: np.ndarray, sums: np.ndarray) -> Matrices:
    return Matrices.of(moments.covariance(sums).matrix, usual_variances)


def _refitted(name: str, family: Callable[[Any], Coefficients], of_sums: Any, sums: np.ndarray) -> np.ndarray:
    return family(of_sums(sums))[name]


def _stacked(coefficients: Coefficients) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*coefficients.values()), axis=-1)


def _normal_theory(
    function: Callable[[np.ndarray], Coefficients],
    statistic: Statistic,
    cov: np.ndarray,
    n_people: int,
    settings: Settings,
    level: float,
) -> NormalTheory:
    """The delta method for normal items, with Student's t on the scale of log(1 - reliability).

    The covariances of whitened items err independently, so a coefficient's variance is the sum of its squared
    slopes by them. Where they are too many to move one by one, several move at once, with random signs.
    """
    values, vectors = np.linalg.eigh(cov)
    root, (first, second) = vectors * np.sqrt(np.maximum(values, 0)), np.triu_indices(len(cov))
    moves = np.random.default_rng(0).choice([-_STEP, _STEP], len(first)) / np.sqrt(1 + (first == second))
    direction = np.arange(len(first)) % _DIRECTIONS

    def moved(directions: np.ndarray) -> np.ndarray:
        change = np.zeros((len(directions), *cov.shape))
        change[:, first, second] = moves * (direction == directions[:, None])
        return _stacked(function(cov + root @ (change + change.mT) @ root.T))

    estimate = np.asarray(statistic.estimate)
    changes = in_batches(moved, np.unique(direction), cov.size, settings) - estimate
    se = np.sqrt(np.sum(changes**2, axis=0) / (n_people - 1)) / _STEP
    overfit = np.isin(statistic.names, OVERFITTED) * (len(cov) - 1) / max(n_people - len(cov), 1)
    with np.errstate(all="ignore"):
        arm = special.stdtrit(n_people - 1, (1 + level) / 2) * se / abs(1 - estimate)
        low, high = 1 - (1 - estimate) * (1 + overfit) * np.exp([arm, -arm])
    return NormalTheory(
        se, overfit * (1 - estimate), Limits(np.minimum(low, high), np.maximum(high, estimate))
    )


def figures_of(inferred: Sequence[Estimates]) -> dict[str, Figure]:
    figures = {}
    for found in inferred:
        intervals, resamples = found.intervals(), found.resamples
        bca = {} if resamples is None else found.intervals("bca")
        for at, name in enumerate(found.statistic.names):
            own = None if resamples is None else resamples[:, at]
            value, (low, high) = float(found.values[at]), intervals[name]
            if "hierarchical" in name:  # a share of the variance, whose limits can run far off
                low = max(low, 0.0)
            figures[name] = Figure(value, float(found.se[at]), (low, high), bca.get(name), own)
    return figures


def interval_notes(
    inferred: Sequence[Estimates], labels: dict[str, str], n_people: int, recommended: str
) -> list[Note]:
    """On the coefficients that have `labels`."""
    notes, undefined, lacking = list[Note](), [], []
    for found in inferred:
        for at, name in enumerate(found.statistic.names):
            if name not in labels:
                continue
            if np.isnan(found.values[at]):
                undefined += [labels[name]] if name in ("standardized_alpha", "ordinal_alpha") else []
            elif np.isnan(found.limits.low[at]):
                lacking.append(name)
            elif name in _REPORTED:
                notes += found.notes(at, labels[name])
            elif name == "lambda6" and found.bias[at] > _NOTABLE_BIAS:
                text = (
                    f"With this many items and {count(n_people, 'person')}, lambda6 is too high by "
                    f"about {number(found.bias[at], 2)}."
                )
                notes.append(Note("lambda6-too-high", text))
    if undefined:
        text = f"There is no {listing(undefined)}: fewer than two items vary, or their correlations cancel."
        notes.append(Note("undefined-coefficient", text))
    if lacking:
        names = listing(labels[name] for name in lacking)
        text = f"No interval is given for {names}: without a few of the people, it is undefined."
        notes.append(Note("no-interval", text, serious=recommended in lacking))
    return list(dict.fromkeys(notes))
