"""Each person's total and half difference at each wave, as they would be with every item answered.

An unanswered item takes its mean at that wave plus the person's mean deviation on the others. A total of J
items prorated from m then has the extra variance J (J / m - 1) s^2, where s^2 is the variance of the person's
own deviations: that of sampling m items from J. Taking it off the squared total, and giving D the scatter
that the filled items lack, leaves the moments unbiased when items are skipped at random.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastrel._compute.features import Features, total
from fastrel._compute.sample import Design, Sample, weights_of
from fastrel._load.panels import PanelScores
from fastrel._messages import Note, listing
from fastrel._methods.panel.likelihood import PanelMoments
from fastrel._methods.panel.splits import Halves
from fastrel._methods.polychoric import PolychoricFit


@dataclass(frozen=True)
class ByPattern(Features):
    """Sums of products within each pattern of missed waves: all that the likelihood needs of the people.

    The columns are the pattern's number, `size` values (0 if missed), what to add to their squares, and any
    others, which are summed as they are.
    """

    n_patterns: int
    size: int

    runs_on_jax = False

    @property
    def _n_products(self) -> int:
        return (self.size + 1) ** 2

    @property
    def products_per_person(self) -> int:
        return self._n_products + self.n_columns - 1 - 2 * self.size

    @property
    def width(self) -> int:
        return self.products_per_person + (self.n_patterns - 1) * self._n_products

    def summer(self, block: np.ndarray, n_sums: int) -> Callable[[np.ndarray], np.ndarray]:
        pattern, values, additions, others = np.split(block, [1, 1 + self.size, 1 + 2 * self.size], axis=1)
        values = np.hstack([np.ones_like(pattern), values])
        additions = np.hstack([0 * pattern, additions])[:, None] * np.eye(self.size + 1)
        products = (values[:, None] * values[..., None] + additions).reshape(len(block), -1)
        order = np.argsort(pattern[:, 0], stable=True)
        present, starts = np.unique(pattern[order, 0].astype(int), return_index=True)
        members: list[Any] = np.split(order, starts[1:]) if self.n_patterns > 1 else [slice(None)]

        def add_up(weights: np.ndarray) -> np.ndarray:
            sums = np.zeros((n_sums, self.n_patterns, self._n_products))
            for number, rows in zip(present, members, strict=True):
                sums[:, number] = weights[:, rows] @ products[rows]
            return np.hstack([sums.reshape(n_sums, -1), weights @ others])

        return add_up

    def unpack(self, sums: np.ndarray) -> list[np.ndarray]:
        """Each pattern's share, sums and products, and the other columns, with a total weight of 1."""
        cut = self.n_patterns * self._n_products
        weight = sums[:, : cut : self._n_products].sum(1, keepdims=True)
        crossed = (sums[:, :cut] / weight).reshape(len(sums), self.n_patterns, self.size + 1, -1)
        pieces = (crossed[..., 0, 0], crossed[..., 0, 1:], crossed[..., 1:, 1:], sums[:, cut:] / weight)
        return list(map(np.ascontiguousarray, pieces))


@dataclass(frozen=True)
class WaveScores:
    """Arrays are (people, W), or (people, W, J), centred, and 0 at a missed wave."""

    totals: np.ndarray
    residuals: np.ndarray  # the items, less the person's mean at that wave
    answered: np.ndarray
    scatter: np.ndarray  # s^2
    excess: np.ndarray  # the variance that prorating added to the total
    prorated: np.ndarray  # some items were answered, but not all
    pattern: np.ndarray  # (people,)
    present: np.ndarray  # (patterns, W)
    design: Design | None

    @classmethod
    def of(cls, panel: PanelScores) -> "WaveScores":
        answered, n_items = ~np.isnan(panel.scores), len(panel.names)
        n_answered = np.count_nonzero(answered, axis=-1)
        weights = weights_of(panel.design, panel.n_people)
        residuals = np.where(answered, panel.scores, 0)
        residuals -= np.tensordot(weights, residuals, 1) / np.einsum("i,iwj->wj", weights, answered)
        residuals *= answered
        means = np.einsum("iwj->iw", residuals) / np.maximum(n_answered, 1)
        residuals -= means[..., None]
        residuals *= answered
        scatter = np.einsum("iwj,iwj->iw", residuals, residuals) / np.maximum(n_answered - 1, 1)
        excess = n_items * (n_items / np.maximum(n_answered, 1) - 1) * scatter
        attended = n_answered > 0
        _, examples, pattern = np.unique(
            attended @ 2 ** np.arange(len(panel.waves)), return_index=True, return_inverse=True
        )
        prorated, present = attended & (n_answered < n_items), attended[examples].astype(float)
        return cls(
            n_items * means, residuals, answered, scatter, excess, prorated, pattern, present, panel.design
        )

    @property
    def n_items(self) -> int:
        return self.residuals.shape[-1]

    @property
    def attended(self) -> np.ndarray:
        return self.present[self.pattern] > 0

    @property
    def weights(self) -> np.ndarray:
        return weights_of(self.design, len(self.totals))

    def by_pattern(
        self, values: np.ndarray, additions: np.ndarray, *others: np.ndarray
    ) -> tuple[Sample, ByPattern]:
        """The people as rows, in the columns that `ByPattern` describes."""
        rows = np.column_stack([self.pattern, values, additions, *others])
        return Sample(rows, design=self.design), ByPattern(rows.shape[1], len(self.present), values.shape[1])

    def squared_differences(self, split: np.ndarray) -> np.ndarray:
        """D squared, for a split's matrix Q."""
        return np.vecdot(self.residuals @ split, self.residuals) + self.lost_scatter(split)

    def crossed_differences(self, split: np.ndarray) -> np.ndarray:
        """(people, W * W): D at one wave times D at another, scaled up for unanswered items."""
        n_answered = np.count_nonzero(self.answered, axis=-1, keepdims=True)
        whole = self.residuals * (self.n_items - 1) / np.maximum(n_answered - 1, 1)
        return (whole @ split @ whole.mT).reshape(len(whole), -1)

    def lost_scatter(self, split: np.ndarray) -> np.ndarray:
        """What D squared lacks because filled items do not scatter about the person's mean."""
        answered, lost = self.answered[self.prorated].astype(float), np.zeros(self.prorated.shape)
        of_skipped = (1 - answered) @ split.diagonal()
        of_own_mean = np.vecdot(answered @ split, answered) / answered.sum(1)
        lost[self.prorated] = of_skipped + of_own_mean
        return lost * self.scatter

    @cached_property
    def item_covariances(self) -> np.ndarray:
        """(W, J, J) among each wave's respondents, divided by their weight, with the same corrections."""
        everyone, matrices = self.weights, []
        for wave, (attended, prorated) in enumerate(zip(self.attended.T, self.prorated.T, strict=True)):
            weights = everyone * attended / (everyone @ attended)
            items = self.residuals[:, wave] + self.totals[:, wave, None] / self.n_items
            items = (items - weights @ items) * np.sqrt(weights)[:, None]
            answered = self.answered[prorated, wave].astype(float)
            lost = (weights * self.scatter[:, wave])[prorated]
            restored = np.diag(lost @ (1 - answered)) + answered.T * (lost / answered.sum(1)) @ answered
            # A constant changes no D, and brings the total's variance to its corrected value.
            surplus = (restored.sum() + weights @ self.excess[:, wave]) / self.n_items**2
            matrices.append(items.T @ items + restored - surplus)
        return np.stack(matrices)


@dataclass(frozen=True)
class Observed:
    """The moments that the models are fitted to, and the way to them from a resample's sums."""

    present: np.ndarray
    moments: PanelMoments  # a batch of one
    n_people: int
    sample: Sample | None  # None for a covariance matrix
    features: Features
    moments_of: Callable[[np.ndarray], PanelMoments]  # from sums (B, width)
    scores: WaveScores | None = None  # None unless the moments are those of the scores as they stand
    halves: Halves | None = None  # None for totals alone

    @property
    def n_shared(self) -> np.ndarray:
        """(W, W): the people behind each covariance."""
        return self.n_people * (self.present.T * self.moments.shares[0]) @ self.present

    @classmethod
    def of_scores(cls, scores: WaveScores, halves: Halves | None, between_waves: bool = False) -> "Observed":
        others, split = [], halves.matrix if halves else None
        if split is not None:
            residuals = scores.residuals.reshape(len(scores.totals), -1)
            others = [scores.n_items * scores.scatter, scores.squared_differences(split), residuals]
            others += [scores.crossed_differences(split)] if between_waves else []
        sample, features = scores.by_pattern(scores.totals, -scores.excess, *others)
        moments_of = partial(_moments, features, scores.present, split)
        moments = moments_of(total(sample, features)[None])
        return cls(scores.present, moments, sample.n_people, sample, features, moments_of, scores, halves)

    @classmethod
    def of_polychorics(cls, sample: Sample, fit: PolychoricFit) -> "Observed":
        """The waves' polychoric correlations stand in for the totals' covariances."""
        present, moments = np.ones((1, sample.rows.shape[1])), PanelMoments.of_matrices(fit.estimate.matrices)
        return cls(present, moments, sample.n_people, sample, fit.features, partial(_polychoric_moments, fit))

    @classmethod
    def of_matrix(cls, cov: np.ndarray, n_people: int) -> "Observed":
        present, moments = np.ones((1, len(cov))), PanelMoments.of_matrices(cov[None])
        return cls(present, moments, n_people, None, Features(0), PanelMoments.of_matrices)


def _polychoric_moments(fit: PolychoricFit, sums: np.ndarray) -> PanelMoments:
    return PanelMoments.of_matrices(fit.of_sums(sums).matrices)


def _moments(
    features: ByPattern, present: np.ndarray, split: np.ndarray | None, sums: np.ndarray
) -> PanelMoments:
    shares, totals, products, others = features.unpack(sums)
    respondents, n_waves = shares @ present, present.shape[1]
    moments = PanelMoments.of_totals(shares, totals, products, respondents)
    if split is None:
        return moments
    scatter, squares, residuals, crossed = np.split(others, n_waves * np.cumsum([1, 1, len(split)]), axis=1)
    means = residuals.reshape(len(sums), n_waves, -1) / respondents[..., None]
    if crossed.size:
        together = (present.T * shares[:, None]) @ present
        covariances = crossed.reshape(together.shape) / together - means @ split @ means.mT
        moments = moments._replace(
            between_waves=np.where(together > 0, covariances, 0) * (1 - np.eye(n_waves))
        )
    return moments._replace(
        difference=squares / respondents - np.vecdot(means @ split, means),
        alpha_error=scatter / respondents - np.vecdot(means, means) * len(split) / (len(split) - 1),
    )


@np.errstate(all="ignore")  # an item may be constant at a wave
def rekeyed_notes(panel: PanelScores, scores: WaveScores) -> list[Note]:
    """On items that clearly go with the rest at one wave and clearly against it at another."""
    variances, with_total = scores.item_covariances.diagonal(0, -2, -1), scores.item_covariances.sum(-1)
    rest = with_total.sum(-1, keepdims=True) - 2 * with_total + variances
    z = (with_total - variances) / np.sqrt(variances * rest) * np.sqrt(scores.attended.sum(0))[:, None]
    rekeyed = (z < -2.5) & (z > 3).any(0)
    texts = [
        f"At wave {wave}, {listing(np.array(panel.names, object)[items])} ran against the other items, "
        "unlike at other waves. If they were stored reversed there, recode them first: it "
        "distorts the estimates of every wave."
        for wave, items in zip(panel.waves, rekeyed, strict=True)
        if items.any()
    ]
    return [Note("rekeyed-items", text, serious=True) for text in texts]
