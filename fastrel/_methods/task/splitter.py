"""Each person's part scores under a split, and who can be scored at all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastrel._compute.arrays import Array
from fastrel._compute.limits import MAX_TABLE_CELLS, refuse_above
from fastrel._compute.settings import Settings
from fastrel._load.trials.load import TrialRows
from fastrel._load.trials.request import Request, Specification, Split
from fastrel._load.trials.table import Trials, order_of, positions, rank_within, renumbered
from fastrel._messages import InputError, option
from fastrel._methods.task.parts import CellTrials, Deal, FixedParts, cell_trials
from fastrel._methods.task.pooling import pooled_sums
from fastrel._methods.task.scores import Score, scores_in
from fastrel._methods.task.stats import trial_score

Dropped = dict[str, np.ndarray]  # who is left out of the focal score, by reason


@dataclass(frozen=True)
class PartScores:
    """Arrays have the scores on their first axis and everyone on their last, and hold only where `kept`.

    People's trials are split independently, so all that pooling needs of a person is the mean of their part
    scores over splits, and how much these vary from split to split. A fixed split has no such noise.
    """

    means: np.ndarray  # (scores, K, people)
    kept: np.ndarray
    dropped: Dropped
    part_noise: np.ndarray  # the parts' variances over splits, summed
    total_noise: np.ndarray  # the variance of their total
    split_sums: np.ndarray | None = None  # each random split's sums over people
    extra_error: np.ndarray | None = None  # by this share, the whole score's error exceeds the parts' mean's


@dataclass(frozen=True)
class Splitter:
    """Scores one group's trials under any split. The first of the `scores` is the focal one."""

    trials: Trials
    scores: tuple[Score, ...]
    request: Request
    settings: Settings

    @classmethod
    def of(cls, rows: TrialRows, specifications: Sequence[Specification], settings: Settings) -> "Splitter":
        """For the focal scores of specifications that leave the same trials valid."""
        request, first = rows.request, specifications[0]
        trials = rows.trials(trial_score(first.stat).reading(request), first.limits)
        scores = tuple(Score.focal(each, trials, request) for each in specifications)
        return cls(trials, scores, request, settings)

    @cached_property
    def _cells(self) -> list[CellTrials]:
        features = {
            name for score in self.scores for name in (*score.stat.features, *score.trimming.features)
        }
        return cell_trials(self.trials, features)

    @cached_property
    def _weights(self) -> np.ndarray:
        """(scores, cells)."""
        return np.repeat([score.weights for score in self.scores], self.trials.n_kinds, axis=1)

    def _deal(self, part: np.ndarray, n_parts: int) -> Deal:
        return Deal([FixedParts(cell, part, n_parts) for cell in self._cells])

    def _scored(self, deal: Deal) -> np.ndarray:
        """(scores, K, people)."""
        with np.errstate(all="ignore"):
            return np.stack(list(scores_in(deal, self.scores)))[..., 0]

    @cached_property
    def _undivided(self) -> Deal:
        return self._deal(np.zeros_like(self.trials.cell), 1)

    @cached_property
    def whole(self) -> np.ndarray:
        """The scores from all valid trials: (scores, people)."""
        return self._scored(self._undivided)[:, 0]

    def n_trials(self, score: int = 0) -> np.ndarray:
        """How many of each person's trials the whole score rests on, after trimming."""
        with np.errstate(all="ignore"):
            cells = self._undivided.trimmed(self.scores[score].trimming)
        return np.sum([cell.size.ravel() for cell in cells], axis=0)

    def n_right_or_wrong(self, score: int, people: np.ndarray) -> float | None:
        """These people's usual number of trials, if the score is a plain share of 1s among 0s and 1s."""
        weights = self._weights[score]
        if not (self.scores[score].stat.is_linear and weights.min() >= 0 and self.trials.is_binary):
            return None
        return float(1 / np.mean(1 / np.maximum(self.trials.n_valid[people], 1) @ weights**2))

    def varies(self, score: int, kept: np.ndarray) -> bool:
        """Whether these people's scores differ by more than rounding."""
        largest = self._largest_value if self.scores[score].stat.has_units else 1
        return bool(np.ptp(self.whole[score, kept]) > 1e-12 * largest)

    @cached_property
    def _largest_value(self) -> float:
        return np.max(abs(self.trials.value), where=self.trials.timed, initial=0)

    def parts(self, split: Split, n_splits: int | None = None) -> PartScores:
        """A random split is made `n_splits` times, or as often as the user asked."""
        if split.rule not in ("random", "exact"):
            return self._fixed(split)
        whole = self.whole
        kept, dropped = self._fillable(split)
        if split.rule == "random":
            return self._random(split.n_parts, n_splits or self.request.n_splits, kept, dropped)
        # Either half differs from the score by an error whose variance is the score's squared standard error.
        noise = 2 * self._weights**2 @ _squared_errors(self.trials).T
        return PartScores(np.stack([whole, whole], axis=1), kept, dropped, noise, np.zeros_like(noise))

    def scorable(self, split: Split) -> np.ndarray:
        """Who has each score and enough trials for the parts, before any part is scored: (scores, people)."""
        return self._fillable(split)[0]

    def _fillable(self, split: Split) -> tuple[np.ndarray, Dropped]:
        return self._retained(self.trials.n_valid >= split.n_parts, self.whole[:, None])

    def _fixed(self, split: Split) -> PartScores:
        trials = self.trials
        part, n_parts = _assign(trials, split)
        if n_parts < 2:
            raise InputError(f"{option('split', split.name)} puts every trial in the same part.")
        refuse_above(trials.n_valid.size * n_parts, MAX_TABLE_CELLS, "part scores", "Use fewer parts.")
        index = trials.cell * n_parts + part
        n_valid = trials.per_cell(index[trials.valid], n_parts=n_parts)
        enough: Array = True
        if self.request.min_valid and not split.counts_valid_trials:
            enough = self._enough(n_valid, trials.per_cell(index, n_parts=n_parts)).all(-1)
        means = self._scored(self._deal(part, n_parts))
        kept, dropped = self._retained(n_valid.min(-1) > 0, means, enough)
        return PartScores(means, kept, dropped, np.zeros(kept.shape), np.zeros(kept.shape))

    def _random(self, n_parts: int, n_splits: int, kept: np.ndarray, dropped: Dropped) -> PartScores:
        whole = self.whole
        if not kept.any():
            return PartScores(np.stack([whole] * n_parts, axis=1), kept, dropped, whole, whole)
        centre = np.sum(whole, axis=1, where=kept) / np.maximum(kept.sum(1), 1)
        sums = pooled_sums(
            self.trials, self._cells, self.scores, kept, centre, n_parts, n_splits, self.settings
        )
        moments = sums.over_splits / n_splits
        if (undefined := ~np.isfinite(moments).all(1)).any():
            # They have spoilt each split's sums. The others' splits will come out the same again.
            dropped = dropped | {self._undefined: dropped[self._undefined] | undefined[0]}
            return self._random(n_parts, n_splits, kept & ~undefined, dropped)
        means, squares, total = moments[:, :-2], moments[:, -2], moments[:, -1]
        noise = squares - np.sum(means**2, axis=1), total - means.sum(1) ** 2
        extra = self._extra_error(n_parts)
        return PartScores(means + centre[:, None, None], kept, dropped, *noise, sums.over_people, extra)

    def _extra_error(self, n_parts: int) -> np.ndarray:
        extra = np.zeros(self.whole.shape)
        for stat in {score.stat for score in self.scores}:
            if variances := stat.error_variances(self.trials, n_parts):
                own = [score.stat == stat for score in self.scores]
                of_whole, of_parts = (self._weights[own] ** 2 @ each.T for each in variances)
                extra[own] = of_whole / of_parts - 1
        return extra

    @property
    def _undefined(self) -> str:
        focal = self.scores[0]
        trimmed = " after trimming" * bool(focal.trimming)
        return f"whose score is undefined in some part, because {focal.stat.undefined_if}{trimmed}"

    def _enough(self, n_valid: np.ndarray, n_presented: np.ndarray) -> np.ndarray:
        return n_valid >= (self.request.min_valid or 0) * n_presented - 1e-9

    def _retained(
        self, filled: np.ndarray, scores: np.ndarray, enough: Array = True
    ) -> tuple[np.ndarray, Dropped]:
        """From what holds in each cell (people, cells), who is kept in each score, and why others are not."""
        enough = enough & self._enough(self.trials.n_valid, self.trials.n_presented)
        fails = {
            "without a valid trial in one of the score's conditions or blocks": self.trials.n_valid == 0,
            "with too few valid trials to fill every part": ~filled,
            f"with under {self.request.min_valid or 0:.0%} of their trials valid": ~enough,
        }
        kept, dropped = np.ones((len(scores), len(filled)), dtype=bool), {}
        for why, cells in fails.items():
            failed = abs(self._weights) @ cells.T > 0
            dropped[why] = failed[0] & kept[0]
            kept &= ~failed
        defined = np.isfinite(scores).all(1) & np.isfinite(self.whole)
        return kept & defined, dropped | {self._undefined: kept[0] & ~defined[0]}


def _assign(trials: Trials, split: Split) -> tuple[np.ndarray, int]:
    """Under a fixed split, each trial's part, from 0, and the number of parts."""
    n_parts = split.n_parts
    if split.counts_valid_trials:
        part, position = np.zeros(len(trials.cell), dtype=np.int64), positions(trials.n_valid)
        if split.rule == "odd-even":
            part[trials.valid] = position % n_parts
        else:  # the middle trial of an odd count goes to the second half, as in R's splithalf
            sizes = trials.n_valid.ravel()
            part[trials.valid] = (n_parts * (position + 1) - 1) // np.repeat(sizes, sizes)
        return part, n_parts
    if split.rule == "by":
        return positions(trials.n_presented) // split.step % n_parts, n_parts
    if split.rule in ("by-trial", "by-trial-number"):
        labels = [] if split.rule == "by-trial" else [trials.stimulus]
        return _by_presentation(trials, _subcells(trials, labels))
    if split.rule == "column":
        part = trials.assigned[split.name]
        return part, int(part.max()) + 1
    preferred = (trials.stimulus, trials.stratum)[:: -1 if split.rule == "master-plan" else 1]
    label = next(each for each in preferred if each is not None)
    # Numbered within each condition, since conditions may have stimuli of their own.
    number = rank_within(trials.cell % trials.n_cells // (trials.n_cells // len(trials.conditions)), label)
    if split.rule == "by-stimulus":
        return number, int(number.max()) + 1
    subcell = _subcells(trials, [label, trials.block if split.rule == "equivalence" else None])
    return (_presentation(subcell) + split.step * number) % n_parts, n_parts


def _subcells(trials: Trials, labels: list[np.ndarray | None]) -> np.ndarray:
    subcell = trials.cell
    for label in labels:
        if label is not None:
            subcell = renumbered(subcell * (label.max() + 1) + label)[0]
    return subcell


def _presentation(subcell: np.ndarray) -> np.ndarray:
    """How many earlier trials share each trial's subcell."""
    number = np.empty_like(subcell)
    number[order_of(subcell)] = positions(np.bincount(subcell))
    return number


def _by_presentation(trials: Trials, subcell: np.ndarray) -> tuple[np.ndarray, int]:
    """As many parts as the shortest cell usually has presentations. Further ones start over."""
    number = _presentation(subcell)
    most = np.zeros(trials.n_presented.size, dtype=np.int64)
    np.maximum.at(most, trials.cell, number + 1)
    n_parts = max(1, int(np.median(most.reshape(trials.n_presented.shape), axis=0).min()))
    return number % n_parts, n_parts


def _squared_errors(trials: Trials) -> np.ndarray:
    """The squared standard error of each cell's mean: (people, cells).

    A stratum of one trial has no variance of its own. Such trials form one stratum, as they do when split at
    random, and a lone one takes its cell's variance.
    """
    cell, values = trials.cell[trials.valid], trials.value[trials.valid]
    variance, size = _variance_of_own_group(cell, values)
    if trials.stratum is not None:
        n_strata = trials.stratum.max() + 2
        stratum = renumbered(cell * n_strata + trials.stratum[trials.valid])[0]
        single = np.bincount(stratum)[stratum] == 1
        joined = np.where(single, n_strata - 1, trials.stratum[trials.valid])
        stratum = renumbered(cell * n_strata + joined)[0]
        within, size = _variance_of_own_group(stratum, values)
        variance = np.where(size > 1, within, variance)
    return trials.per_cell(cell, variance)[..., 0] / np.maximum(trials.n_valid, 1) ** 2


def _variance_of_own_group(group: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sizes = np.bincount(group)
    deviations = values - (np.bincount(group, values) / np.maximum(sizes, 1))[group]
    return (np.bincount(group, deviations**2) / np.maximum(sizes - 1, 1))[group], sizes[group]
