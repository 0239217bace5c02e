"""The rule for a missing-answer code that nobody declared: it lies apart from where the answers end.

The few outermost values on either side are weighed in turn. Evidence is in log odds, and adds up: how
unlikely the answers' tail is to leave the gap before them, whether they are written as codes are, and (for
items) whether those who gave them lie at that end on the other items.
"""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np

ENOUGH = 9.0
LONGEST_SCALE = 12  # more distinct answers than this are counts or measurements
_MOST_CODES = 10
_MOST_FROM_GAP = 12.0
_FROM_SPELLING = 4.0
_FROM_RATINGS = 3.5  # the answers run from 1, so they are no counts that could taper off
_FROM_SIGN = 6.0  # negative, where measurements end abruptly at zero or above it
_FROM_FLOOR = 5.0  # negative, on a short scale whose usual answer is 0
_FROM_ONE_SIDEDNESS = 3.5  # negative, on a scale that goes much further above zero
_FROM_COMPANY = 2.0  # another code has been found
_LEAST_FROM_CHOOSERS, _MOST_FROM_CHOOSERS = -8.0, 6.0
_TAIL_VALUES = 200
_CODE_DIGITS = re.compile(r"[789]|([6-9])\1+|(\d)\2{2,}|9+[5-8]")


def codes_among(values: np.ndarray) -> list[float]:
    """The codes among any array of numbers, such as response times, in rising order. NaN is ignored."""
    return codes_in_tally(*np.unique_counts(values[np.isfinite(values)]))


def codes_in_tally(
    values: np.ndarray,
    counts: np.ndarray,
    further_evidence: Callable[["Suspects", list[float]], float] | None = None,
    enough: float = ENOUGH,
) -> list[float]:
    """From distinct values in rising order. `further_evidence` is also told the codes found so far."""
    found: list[float] = []
    while True:
        for suspects in (*_suspects(values, counts, 1), *_suspects(values, counts, -1)):
            evidence = suspects.evidence() + _FROM_COMPANY * bool(found and suspects.spelled)
            if further_evidence and evidence + _MOST_FROM_CHOOSERS >= enough:
                further = further_evidence(suspects, found)
                least = 0 if suspects.far else _LEAST_FROM_CHOOSERS
                evidence += further if np.isinf(further) else np.clip(further, least, _MOST_FROM_CHOOSERS)
            if evidence >= enough:
                break
        else:
            return sorted(found)
        found += suspects.codes.tolist()
        within = suspects.side * values <= suspects.side * suspects.edge
        values, counts = values[within], counts[within]


def plain_number(value: float) -> int | float:
    """A stored value as someone would type it: 99, or -99.9 though a 32-bit float holds -99.90000153."""
    if float(value).is_integer() and abs(value) < 2**53:
        return int(value)
    narrow = np.float32(value) if abs(value) < float(np.finfo(np.float32).max) else np.nan
    return float(str(narrow)) if float(narrow) == value else float(value)


def is_spelled_as_code(value: float, lowest_answer: float) -> bool:
    """As 9, 88, 555, 997 and -99.9 are, the limits of integer types, and -3 where no answer is negative."""
    if value < 0 <= lowest_answer and value.is_integer():
        return True
    size = abs(value)
    if size >= 2**15 - 1 and (np.log2(size) % 1 == 0 or np.log2(size + 1) % 1 == 0):
        return True
    return size >= 7 and bool(_CODE_DIGITS.fullmatch(str(plain_number(size)).replace(".", "")))


def _suspects(values: np.ndarray, counts: np.ndarray, side: int) -> list["Suspects"]:
    """The sets of outermost values that could be codes, the smallest first."""
    outward, counts = side * values[::side].astype(float), counts[::side]
    first = max(2, len(values) - _MOST_CODES)
    ends = outward[first - 2 :]
    spacings = np.diff(ends)
    after_gap = spacings[1:] > 1.5 * spacings[:-1]
    below_zero = (side < 0) & (ends[1:-1] <= 0) & (ends[2:] > 0)
    cuts = first + np.flatnonzero(after_gap | below_zero)
    divided = (Suspects(outward, counts, at, side) for at in cuts[::-1].tolist())
    return [each for each in divided if each.could_be_codes()]


class Suspects:
    """Values beyond one end of the answers: the top if `side` is 1, the bottom if it is -1.

    `outward` is all the values times `side`, rising. `spelled` says that all are written as codes are.
    """

    def __init__(self, outward: np.ndarray, counts: np.ndarray, n_answers: int, side: int) -> None:
        self.side, self.answers, self.counts = side, outward[:n_answers], counts[:n_answers]
        self.beyond, self.times = side * outward[n_answers:], counts[n_answers:]
        self.lowest, self.highest = sorted(side * self.answers[[0, -1]])
        self.span, self.short = self.highest - self.lowest, n_answers <= LONGEST_SCALE
        self.edge, self.gap = side * self.answers[-1], outward[n_answers] - self.answers[-1]
        spelled = np.array([is_spelled_as_code(value, self.lowest) for value in self.beyond.tolist()])
        # A value that stands alone among measurements is an outlier. A few may lie beside the codes.
        self.stray = (self.times == 1) & ~spelled & ~(self.short & (self.span <= LONGEST_SCALE))
        self.codes, self.spelled = self.beyond[~self.stray], bool(spelled[~self.stray].all())

    @cached_property
    def reach(self) -> float:
        """From the median answer to the last."""
        return self.answers[-1] - self.answers[np.searchsorted(self.counts.cumsum(), self.counts.sum() / 2)]

    def could_be_codes(self) -> bool:
        if self.times[~self.stray].sum() < 4 * self.stray.sum() or self.highest < 0:
            return False
        # Low answers among high ones are people, unless one recurs far below many measurements.
        low = self.side < 0 and self.codes.max() >= 0
        if low and (self.short or self.times.max() < 3 or self.codes.max() > self.lowest / 2):
            return False
        return self.spelled or self._is_plainly_apart()

    def _is_plainly_apart(self) -> bool:
        """What it takes for values that are not written as codes are."""
        if len(self.codes) > 3 and np.ptp(self.codes) > self.gap / 4:
            return False
        after_ratings = self.short and len(self.beyond) == 1 and _is_run(self.answers)
        below_times = self.side < 0 < self.lowest and len(self.codes) == 1
        if after_ratings or (below_times and self.gap >= (0.3 if self.codes[0] <= 0 else 0.6) * self.reach):
            return True
        long_tail = self.reach > 0.75 * self.span  # as of amounts, where people heap on round values far out
        return self._gap_is_at_least(2 if long_tail else 0.75)

    def _gap_is_at_least(self, n_spans: float) -> bool:
        """And it skips two steps or more, so that a scale of 0, 1, 2, 4, 8 has none."""
        return bool(self.gap >= max(n_spans * self.span, 3 * (self.answers[-1] - self.answers[-2])))

    @property
    def far(self) -> bool:
        """Whether no scoring scheme would put an answer there."""
        return self._gap_is_at_least(1 if self.spelled else 3)

    def evidence(self) -> float:
        negative, depth = self.codes.max() < 0 <= self.lowest, -self.codes.min()
        evidence = _FROM_SPELLING * self.spelled + (self._evidence_of_sign() if negative else 0)
        # -2, -1, 1, 2 is a scale without a midpoint.
        mirrored = negative and self.short and (depth == self.highest or depth < self.highest <= 3)
        if not mirrored:
            nearest = self.answers[-1] + self.gap
            of_gap = _evidence_of_gap(self.answers, self.counts, nearest, self.times.sum())
            from_one = self.lowest == 1 and 4 <= self.highest <= len(self.answers) <= LONGEST_SCALE
            evidence += min(of_gap, _MOST_FROM_GAP) + _FROM_RATINGS * from_one
        return float(evidence)

    def _evidence_of_sign(self) -> float:
        """A signed score would taper off through zero, and reach about as far on both sides."""
        most, at_edge, depth = self.times.max(), self.counts[-1], -self.codes.min()
        heaped = most >= 3 and max(most, at_edge) >= 3 + self.counts[-4:-1].sum()
        if not self.short and (heaped or self.gap >= 0.6 * self.reach):
            return _FROM_SIGN
        if self.times.sum() == 1:
            return 0
        if self.lowest == 0 and at_edge >= max(self.counts.max(), 2 * most) and self.highest >= 3 * depth:
            return _FROM_FLOOR
        return _FROM_ONE_SIDEDNESS if self.highest >= max(6, 2 * depth) else 0


def _is_run(answers: np.ndarray) -> bool:
    """Whether they hold three or more whole numbers, and skip none."""
    whole = answers[answers % 1 == 0]
    return bool(len(whole) > 2 and np.ptp(whole) == len(whole) - 1)


@np.errstate(all="ignore")
def _evidence_of_gap(answers: np.ndarray, counts: np.ndarray, nearest: float, n_beyond: int) -> float:
    """Minus the log chance that a Pareto tail, heavier than real ones, leaves this gap.

    On a log scale such a tail's spacings, each times its rank from the top, are alike and exponential. The
    gap is compared with those of the top m answers, for the m that tells most.
    """
    spacings = np.diff(answers[-_TAIL_VALUES:])
    origin = answers[0] - 2 * np.median(spacings)
    gap = np.log(max(nearest - spacings[-2:].max(), answers[-1]) - origin) - np.log(answers[-1] - origin)
    widths = np.diff(np.log(answers[-_TAIL_VALUES:] - origin))[::-1]
    tied = counts[::-1][: len(widths)]  # spread evenly down to the next value
    n_top = tied.cumsum()
    ranked = np.maximum(np.cumsum(widths * (n_beyond + n_top - tied / 2)), 1e-300)
    return float(np.fmax.reduce(n_top * np.log1p(n_beyond * gap / ranked), initial=0))
