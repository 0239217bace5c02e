"""A scale's items: what every step needs of them, a row for each, and the totals that they add up to.

For the measurement error at each total, each item is regressed on a cubic in the total. With b the items'
plain slopes on the total, a person's error variance is

    v = sum of their squared residuals / (1 - sum of b^2) * N / (N - rank of the cubic)

With facets it is the sum of each facet's v, from that facet's own total.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.partitions import added, added_up
from fastrel._compute.passes import as_floats, each_slice, in_batches, of_each_person
from fastrel._compute.sample import Sample, effective_size, weights_of
from fastrel._compute.settings import Settings
from fastrel._inference.alpha import without_each_item
from fastrel._load.items import ItemScores
from fastrel._messages import Note, listing
from fastrel._methods.scale.coefficients import Matrices
from fastrel._methods.scale.one_factor import OneFactor
from fastrel._report.view import number
from fastrel._table.choices import Choices, scored
from fastrel._table.parts import facet_of_each

OMITTED = "(omitted)"
_FALSE_ALARMS = 0.01  # the chance that any wrong option of the test looks right
# Past this many different totals, whole or not, few people share one, and they are pooled in bands.
_MOST_WHOLE_TOTALS, _MOST_OTHER_TOTALS, _BANDS = 1000, 100, 20


@dataclass(frozen=True, eq=False)
class Items:
    """One scale in one group. `cov` is of the items times their `weights`. A bare matrix has no `scores`."""

    names: list[Hashable]
    cov: np.ndarray
    n_people: int
    facets: Mapping[Any, list[Hashable]]
    weights: np.ndarray
    scores: ItemScores | None = None

    @classmethod
    def of(cls, scores: ItemScores) -> "Items":
        varies = scores.varies
        cov = scores.covariance.matrix * np.outer(varies, varies)  # without a constant item's rounding error
        return cls(scores.names, cov, scores.n_people, scores.facets, scores.scale.item_weights, scores)

    @cached_property
    def matrices(self) -> Matrices:
        """As a batch of one."""
        return Matrices.of(self.cov[None], self.cov.diagonal())

    @property
    def correlations(self) -> np.ndarray:
        return self.matrices.correlations[0]

    @property
    def sd(self) -> np.ndarray:
        return self.matrices.sd[0]

    @property
    def means(self) -> np.ndarray:
        return self.scores.means if self.scores else np.nan * self.sd

    @property
    def n_varying(self) -> int:
        return int(np.count_nonzero(self.sd))

    @cached_property
    def eigenvalues(self) -> np.ndarray:
        """Of the correlations, in rising order."""
        return np.linalg.eigvalsh(self.correlations)

    @cached_property
    def effective_size(self) -> float:
        """The people behind a typical covariance, counting unequal weights as fewer (Kish's rule)."""
        if self.scores is None:
            return self.n_people
        counts, weights = self.scores.pairwise.counts, self.scores.sample.weights
        size = 1 / np.mean(1 / counts[np.triu_indices(len(counts), 1)])
        return float(size if weights is None else size * effective_size(weights) / weights.sum())


@np.errstate(all="ignore")
def item_table(items: Items, one_factor: OneFactor, settings: Settings) -> pd.DataFrame:
    """All from the whole scale's covariances, so that every figure describes the same people.

    Each item is described in its own units, whatever its weight.
    """
    cov, sd, weights, scores = items.cov, items.sd, items.weights, items.scores
    n_items, variances = len(cov), cov.diagonal()
    item_rest, alpha_if_dropped = without_each_item(variances, cov.sum(-1))
    omega_if_dropped = np.full(n_items, np.nan)

    def omega_without(dropped: np.ndarray) -> np.ndarray:
        kept = dropped[:, None] != np.arange(n_items)
        matrices = np.where(kept[:, :, None] & kept[:, None, :], items.correlations, np.eye(n_items))
        omega = one_factor.omega(matrices, sd * kept, rescue=False)
        return np.where(np.count_nonzero(sd * kept, axis=-1) > 2, omega, np.nan)

    if n_items > 3:
        omega_if_dropped = in_batches(omega_without, np.arange(n_items), n_items**2, settings)
    # Maximum likelihood divides by n, as weighted covariances already do.
    shrink = 1 if scores and scores.sample.weights is not None else 1 - 1 / items.n_people
    columns = {
        "mean": items.means / weights,
        "sd": sd / weights,
        "n": scores.n_answers if scores else items.n_people,
        "item_rest": item_rest,
        "alpha_if_dropped": alpha_if_dropped,
        "omega_if_dropped": omega_if_dropped,
        "loading": one_factor.loadings * sd / weights * shrink**0.5,
        "std_loading": one_factor.loadings,
        "error_variance": one_factor.errors * variances / weights**2 * shrink,
    }
    if scores and scores.scale.choices:
        columns |= {"difficulty": columns["mean"], "discrimination": item_rest}
    return pd.DataFrame(columns, pd.Index(items.names, name="item", tupleize_cols=False))


def options_chosen(scores: ItemScores, choices: list[Choices]) -> tuple[pd.DataFrame, list[Note]]:
    """How often each option was chosen and by whom; and a note on right options that look wrong.

    An option's `discrimination` is the correlation of choosing it with the score on the other items. A wrong
    option is `suspect` if that is positive beyond chance, and higher than any right option's.
    """
    right_answers, weights = scored(choices), weights_of(scores.sample.design, scores.n_people)
    totals, weights, rows = right_answers.sum(1, dtype=float), weights / weights.sum(), []
    z = -special.ndtri(_FALSE_ALARMS / max(sum(np.sum(~each.right) for each in choices), 1))
    for name, (options, right, chosen), own in zip(scores.names, choices, right_answers.T, strict=True):
        rest, size = totals - own, len(options) + 1
        rest -= weights @ rest
        n, share, pull = (np.bincount(chosen % size, each, size) for each in (None, weights, weights * rest))
        with np.errstate(all="ignore"):
            correlation = pull / np.sqrt(share * (1 - share) * (weights @ rest**2))
        correlation[n == len(rest)] = np.nan
        is_right = np.append(right, False)
        beyond = max(z * np.sqrt(weights @ weights), np.nanmax(correlation[is_right], initial=0))
        suspect = np.append(correlation[:-1] > beyond, False)
        table = zip([name] * size, [*options, OMITTED], is_right, n, share, correlation, suspect, strict=True)
        rows += [row for row, n_chose in zip(table, n, strict=True) if n_chose]
    found = pd.DataFrame(rows, columns=["item", "option", "right", "n", "share", "discrimination", "suspect"])
    suspects = found[found["suspect"]]
    cases = (
        f"{each.option} on {each.item} (r = {number(each.discrimination, 2)})"
        for each in suspects.itertuples()
    )
    text = (
        f"The answer key may be wrong: people who do well on the other items choose {listing(cases, 30)}, "
        "which it scores as wrong."
    )
    return found, [Note("likely-wrong-key", text, serious=True)] if len(suspects) else []


def possible_totals(scores: ItemScores) -> tuple[float, float]:
    """The lowest and the highest. Unless the call gives the answers' range, each item has the one seen."""
    ends = np.array([scores.scale.profile.low, scores.scale.profile.high])
    if scores.answer_range:
        ends = np.outer(scores.answer_range, scores.scale.item_weights)
    low, high = np.sum(ends, axis=1).round(9).tolist()
    return low, high


@np.errstate(all="ignore")
def describe_totals(scores: ItemScores) -> dict[str, Any]:
    """The result's `floor`, `ceiling` and `conditional_sem`, as far as the complete rows give them."""
    if not scores.n_complete:
        return {}
    facets = scores.facets or {None: scores.names}
    totals, errors = _totals_and_errors(scores, np.eye(len(facets))[facet_of_each(scores.names, facets)])
    complete = ~np.isnan(totals)
    weights = weights_of(scores.sample.design, scores.n_people)[complete]
    totals, errors = totals[complete].round(9), errors[complete]
    ends = zip(("floor", "ceiling"), possible_totals(scores), strict=True)
    shares = {name: float(weights @ (totals == end) / weights.sum()) for name, end in ends}
    if not np.isfinite(errors).all():
        return shares
    level, distinct = pd.factorize(totals, sort=True)
    if len(distinct) > (_MOST_OTHER_TOTALS if np.any(distinct % 1) else _MOST_WHOLE_TOTALS):
        level, distinct = level * _BANDS // len(distinct), None
    weight = np.bincount(level, weights)
    columns = {
        "score": np.bincount(level, weights * totals) / weight if distinct is None else distinct,
        "sem": np.sqrt(np.bincount(level, weights * errors) / weight),
        "n": np.bincount(level),
    }
    return shares | {"conditional_sem": pd.DataFrame(columns)}


def _totals_and_errors(scores: ItemScores, member: np.ndarray) -> np.ndarray:
    """Each person's total and v: (2, people), NaN for those who left a blank. `member` is (J, facets)."""
    means = scores.means
    sd = np.sqrt(np.maximum(np.sum(scores.covariance.matrix @ member * member, axis=0), 0))
    standardizing = member / np.where(sd > 0, sd, np.inf)
    squares, products = added_up(scores.sample, partial(_normal_equations, means, standardizing))
    products *= member.T[:, None]
    cubics = (np.linalg.pinv(squares, 1e-12) @ products).reshape(-1, len(means))
    slopes = (np.linalg.pinv(squares[:, :2, :2], 1e-12) @ products[:, :2])[:, 1] * standardizing.T
    df = scores.n_complete - np.linalg.matrix_rank(squares, rtol=1e-12)
    share_left = (1 - np.sum(slopes**2, axis=1)) * df / scores.n_complete
    factors = member @ np.where(share_left > 1e-9, 1 / share_left, np.nan)

    def of_block(answers: np.ndarray) -> np.ndarray:
        residuals = answers - means
        residuals -= _powers(residuals @ standardizing).reshape(-1, len(answers)).T @ cubics
        return np.stack([answers @ np.ones(len(means)), np.square(residuals, out=residuals) @ factors])

    return of_each_person(scores.sample.rows, of_block)


def _normal_equations(means: np.ndarray, standardizing: np.ndarray, sample: Sample) -> list[np.ndarray]:
    """The complete rows' products of each facet's powers with them (F, 4, 4) and with the items (F, 4, J)."""

    def of_slice(rows: slice) -> list[np.ndarray]:
        deviations = as_floats(sample.rows, rows) - means
        totals = deviations @ standardizing
        complete = ~np.isnan(totals[:, 0])
        deviations[~complete] = totals[~complete] = 0
        powers = _powers(totals)
        weighted = powers * (complete if sample.weights is None else complete * sample.weights[rows])
        return [weighted @ powers.mT, weighted @ deviations]

    return added(list(each_slice(sample.rows, of_slice)))


def _powers(totals: np.ndarray) -> np.ndarray:
    """The powers 0 to 3 of each facet's totals: (n, F) -> (F, 4, n)."""
    z = totals.T
    return np.stack([np.ones_like(z), z, z * z, z * z * z], axis=1)
