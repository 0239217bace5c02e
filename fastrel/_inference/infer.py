"""From a statistic to its standard errors and intervals, by any method and under any design."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np

from fastrel._compute.features import OfSums, total
from fastrel._compute.partitions import Partitions
from fastrel._compute.passes import in_batches
from fastrel._compute.sample import Sample
from fastrel._compute.settings import Settings
from fastrel._compute.tiles import ONE_BLAS_THREAD
from fastrel._inference import intervals
from fastrel._inference.bootstrap import count_groups_resampled, resampled_sums, takes_several_orders
from fastrel._inference.intervals import JACKKNIFE_METHODS, NORMAL_METHODS, RESAMPLING_METHODS
from fastrel._inference.jackknife import Jackknife, leave_each_out, summarise
from fastrel._inference.statistic import Limits, Linearized, NormalTheory, Replicates, Scale, Stack, Statistic
from fastrel._messages import InputError, Note, WayOn, option

_WIDEST_RESAMPLED = 2**18  # sums for each resample: about 320 items with gaps


def infer(
    sample: Sample | Stack | None,
    statistic: Statistic,
    method: str,
    settings: Settings,
    *,
    resamples: np.ndarray | None = None,
) -> "Estimates":
    """Resamples are drawn whenever `settings` asks for them, whatever the method.

    An analysis that has computed the statistic in those `resamples` (n_resamples, K) may pass them. Without a
    `sample`, as for a covariance matrix, only normal theory applies. For a `Stack`, every figure has a
    leading axis of samples, and nothing is resampled here.
    """
    needs = option("method", method)
    use_another = WayOn("Use the default or", method="bca")
    if sample is None and method not in NORMAL_METHODS:
        raise InputError(f"{needs} needs each person's answers, not a covariance matrix.")
    if isinstance(sample, Sample) and sample.design and method in ("studentized", *NORMAL_METHODS):
        raise InputError(f"{needs} cannot use a survey design.", use_another)
    if method == "studentized" and statistic.studentized is None:
        listwise = WayOn("Or leave out the incomplete rows with", missing="listwise")
        raise InputError(f"{needs} needs complete rows.", use_another, listwise)
    if method in RESAMPLING_METHODS and not settings.n_resamples:
        raise InputError(f"{needs} needs resamples, but {option('n_resamples')} is 0.")
    return Estimates(sample, statistic, method, settings, resamples)


@dataclass(eq=False)
class Estimates:
    """A statistic's K estimates and what is known of their errors. Each part is computed when first used."""

    _sample: Sample | Stack | None
    statistic: Statistic
    method: str
    settings: Settings
    _resamples: np.ndarray | None = None

    @property
    def sample(self) -> Sample:
        if self._sample is None:
            raise InputError("Resampling needs each person's answers, not a covariance matrix.")
        if isinstance(self._sample, Stack):
            raise TypeError("A stack of samples is not resampled.")
        return self._sample

    @property
    def design_df(self) -> int | None:
        return self._sample.design_df if isinstance(self._sample, Sample) else None

    @property
    def n_groups_resampled(self) -> int | None:
        """None if the people or clusters themselves were resampled, or nothing was."""
        if not isinstance(self._sample, Sample):
            return None
        return count_groups_resampled(
            self._sample, (self._linearized or self.statistic).features, self.settings
        )

    @cached_property
    def values(self) -> np.ndarray:
        if self.statistic.estimate is not None:
            return self.statistic.estimate
        with np.errstate(all="ignore"):
            if isinstance(self._sample, Stack):
                return self.statistic.value(self._sample.total(self.statistic.features))
            return self.statistic.value(total(self.sample, self.statistic.features)[None])[0]

    @cached_property
    def se(self) -> np.ndarray:
        """The method's own: the jackknife's, the bootstrap's or normal theory's."""
        if self.method in JACKKNIFE_METHODS:
            se = self.jackknife.raw.se
        elif self.method in NORMAL_METHODS:
            se = self._normal_theory(self.settings.confidence_level).se
        else:
            se = intervals.bootstrap_se_and_bias(self.values, self._for_spread(self._drawn))[0]
        if self.statistic.other_error:
            low, high = self.statistic.other_error(intervals.ONE_SE_LEVEL)
            se = np.hypot(se, (high - low) / 2)
        return np.where(np.isnan(self.values), np.nan, se)

    @cached_property
    def bias(self) -> np.ndarray:
        """The bootstrap's if there are resamples, and otherwise the method's own."""
        if self.resamples is not None:
            return intervals.bootstrap_se_and_bias(self.values, self.resamples)[1]
        if self.method in NORMAL_METHODS:
            return self._normal_theory(self.settings.confidence_level).bias
        return self.jackknife.bias

    @cached_property
    def limits(self) -> Limits:
        return self.limits_by(self.method, self.settings.confidence_level)

    def limits_by(self, method: str, level: float) -> Limits:
        """The limits by any method and at any level, from the same replicates and resamples."""
        if method in JACKKNIFE_METHODS:
            limits = self._jackknife_limits(method, level)
        elif method in NORMAL_METHODS:
            limits = self._normal_theory(level).limits
        elif method == "studentized":
            se, ses = self._studentized[0, 1], self._studentized[1:, 1]
            limits = self._on_own_scales(
                lambda scale: intervals.studentized_limits(self.values, se, self._drawn, ses, scale, level)
            )
        else:
            jackknife = self.jackknife if method == "bca" else None
            limits = intervals.bootstrap_limits(
                method, self.values, self._drawn, level, jackknife, self.design_df
            )
        if self.statistic.other_error:
            other = self.statistic.other_error(level)
            limits = self._on_own_scales(partial(intervals.in_quadrature, self.values, limits, other))
        return Limits(*np.where(np.isnan(self.values), np.nan, limits))

    def covariance(self, derive: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, int | None]:
        """The covariance matrix (M, M) of figures derived from the values, (B, K) -> (B, M); and its df.

        Under normal theory, `derive` must be linear.
        """
        if self.method in NORMAL_METHODS:
            if (cov := self._normal_theory(self.settings.confidence_level).covariance) is None:
                raise TypeError("This statistic's normal theory has no covariances.")
            return derive(derive(cov).T), None
        if self.method in JACKKNIFE_METHODS:
            found = self.replicates
            if isinstance(found, Partitions):
                found = Replicates.of_people(found[:].T[:1])
            derived = derive(found.values.T)
            deviations = derived - derived.mean(0)
            return deviations.T * found.weights @ deviations, found.df
        derived = derive(self._drawn)
        derived = self._for_spread(derived[np.isfinite(derived).all(1)])
        deviations = derived - derived.sum(0) / len(derived)
        return deviations.T @ deviations / max(len(derived) - 1, 0), self.design_df

    def with_other_error(self, other_error: Callable[[float], Limits]) -> "Estimates":
        """The same with that second source of error, from the jackknife that is already at hand."""
        changed = replace(self, statistic=replace(self.statistic, other_error=other_error))
        changed._jackknives = self._jackknives
        return changed

    def by_name(self, figures: np.ndarray) -> dict[str, float]:
        return dict(zip(self.statistic.names, figures.tolist(), strict=True))

    def intervals(self, method: str | None = None) -> dict[str, tuple[float, float]]:
        """Each coefficient's limits: by this method, or by another."""
        limits = self.limits_by(method, self.settings.confidence_level) if method else self.limits
        return {name: limits.pair(at) for at, name in enumerate(self.statistic.names)}

    def notes(self, at: int, name: str, sample: tuple[int, ...] = ()) -> list[Note]:
        """What a reader should know about the interval of the coefficient at this position, called `name`.

        For a stack, `sample` holds the position of one.
        """
        notes, index = [], (*sample, at)
        if self.resamples is not None:
            notes += intervals.resampling_notes(
                self.resamples.T[index[::-1]], name, self.settings.confidence_level
            )
        if self.method in JACKKNIFE_METHODS:
            jackknife = self._jackknives[self.statistic.scales[at]]
            notes += intervals.jackknife_notes(name, jackknife.raw.se[index], jackknife.scaled.se[index])
        return notes

    @cached_property
    def replicates(self) -> Replicates | Partitions:
        statistic = self.statistic
        total_variance = statistic.total_variance and self._batched(statistic.total_variance)
        if isinstance(stack := self._sample, Stack):
            with ONE_BLAS_THREAD:  # its products are small
                closed_form = statistic.leave_one_out and statistic.leave_one_out(stack)
                return closed_form or stack.leave_each_out(statistic.features, self._value, total_variance)
        if statistic.leave_one_out and (closed_form := statistic.leave_one_out(self.sample)):
            return closed_form
        return leave_each_out(
            self.sample, statistic.features, self._value, statistic.most_replicates, total_variance
        )

    @property
    def jackknife(self) -> Jackknife:
        """On the first coefficient's scale. Its bias and raw spread are the same on any."""
        return self._jackknives[self.statistic.scales[0]]

    @property
    def resamples(self) -> np.ndarray | None:
        """(n_resamples, K). A survey design gets Rao and Wu's replicates."""
        return self._drawn if self.settings.n_resamples else None

    def share_resamples(self, other: "Estimates", names: list[str]) -> None:
        """`other` has these coefficients too, as `names`. Take its resamples, if it draws the very same."""
        if self.settings.n_resamples and self._draws_plainly and other._draws_plainly:
            self._resamples = other._drawn[:, list(map(other.statistic.names.index, names))]

    @property
    def _draws_plainly(self) -> bool:
        """Whether the resamples take none of the shortcuts that depend on the features."""
        reordered = takes_several_orders(self.sample, self.statistic.features, self.settings)
        return not (reordered or self._linearized or self.n_groups_resampled)

    @cached_property
    def _drawn(self) -> np.ndarray:
        if self._resamples is not None:
            return self._resamples
        if self.method == "studentized":
            return self._studentized[1:, 0]
        if linearized := self._linearized:
            ranges = resampled_sums(self.sample, linearized.features, self.settings)
            return linearized.value(np.concatenate(list(ranges)))
        ranges = resampled_sums(self.sample, self.statistic.features, self.settings)
        return np.concatenate([self._value(sums) for sums in ranges])

    @property
    def _linearized(self) -> Linearized | None:
        """Its error, of order 1 / n, is far below the Monte Carlo error that grouping people accepts."""
        linearized = self.statistic.linearized
        if linearized is None or self.settings.max_units is None:
            return None
        grouped = count_groups_resampled(self.sample, linearized.features, self.settings)
        return linearized if grouped or self.statistic.features.width > _WIDEST_RESAMPLED else None

    @cached_property
    def _studentized(self) -> np.ndarray:
        """Values and standard errors (1 + n_resamples, 2, K): the sample's, and then each resample's."""
        if self.statistic.studentized is None:
            raise TypeError("This statistic has no standard error in each resample.")
        features, values = self.statistic.studentized
        in_sample, cells = total(self.sample, features)[None], features.products_per_person
        ranges = chain([in_sample], resampled_sums(self.sample, features, self.settings))
        return np.concatenate([in_batches(values, sums, cells, self.settings) for sums in ranges])

    @cached_property
    def _jackknives(self) -> dict[Scale, Jackknife]:
        found = {
            scale: summarise(self.values, self.replicates, scale) for scale in set(self.statistic.scales)
        }
        if self.statistic.coupling is None:
            return found
        return {scale: each._replace(coupling=self.statistic.coupling) for scale, each in found.items()}

    def _jackknife_limits(self, method: str, level: float) -> Limits:
        centres = self.values
        if self.statistic.overfitted:
            overfitted = np.isin(self.statistic.names, list(self.statistic.overfitted))
            centres = np.where(overfitted, self.values - self.jackknife.bias, self.values)
        low, high = self._on_own_scales(
            lambda scale: intervals.jackknife_limits(method, centres, self._jackknives[scale], level)
        )
        # An interval about a corrected value still reaches the estimate.
        return Limits(np.minimum(low, self.values), np.maximum(high, self.values))

    def _on_own_scales(self, limits_on: Callable[[Scale], Limits]) -> Limits:
        scales = self.statistic.scales
        found = np.full((2, *self.values.shape), np.nan)
        for scale in set(scales):
            np.copyto(found, limits_on(scale), where=np.array([each == scale for each in scales]))
        return Limits(*found)

    def _normal_theory(self, level: float) -> NormalTheory:
        if self.statistic.normal_theory is None:
            raise TypeError("This statistic has no normal theory.")
        return self.statistic.normal_theory(level)

    def _for_spread(self, resamples: np.ndarray) -> np.ndarray:
        return intervals.winsorized(resamples) if self.statistic.heavy_tailed else resamples

    @property
    def _value(self) -> OfSums:
        return self.statistic.value if self.statistic.runs_own_tiles else self._batched(self.statistic.value)

    def _batched(self, function: OfSums) -> OfSums:
        cells = self.statistic.features.products_per_person
        return partial(in_batches, function, cells_per_row=cells, settings=self.settings)
