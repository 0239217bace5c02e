"""One person who decides a scale's alpha."""

from collections.abc import Iterator

import numpy as np

from fastrel._inference.alpha import Parts, alpha_without_each_of
from fastrel._inference.moments import Covariance
from fastrel._messages import Note, figure
from fastrel._table.items.batches import Batch

NOTABLE_CHANGE = 0.05


def outlier_notes(
    batch: Batch, alpha: np.ndarray, origins: list[np.ndarray | None]
) -> Iterator[tuple[int, Note]]:
    """A note for each group of the batch in which leaving out one person changes alpha notably."""
    if (without := _alpha_without_each(batch, alpha)) is None:
        return
    change = np.fmax(np.abs(without - alpha[:, None]), 0)
    change[change == np.inf] = 0
    for at in np.flatnonzero(change.max(-1) > NOTABLE_CHANGE).tolist():
        # Of people who answered alike, rounding must not decide which is named.
        person, rows = int(np.argmax(change[at] >= change[at].max() * (1 - 1e-9))), origins[at]
        text = (
            f"One person, in row {(person if rows is None else rows[person]) + 1:,}, moves alpha by over "
            f"{NOTABLE_CHANGE}: it is {figure(alpha[at])} with them and {figure(without[at, person])} "
            "without."
        )
        yield at, Note("influential-person", text, serious=True)


def _alpha_without_each(batch: Batch, alpha: np.ndarray) -> np.ndarray | None:
    """(groups, people); None under survey weights, or if nobody could change alpha notably."""
    sample = batch.sample_at(0)
    if sample.weights is not None:
        return None
    if batch.stack and batch.alphas_without_each:
        return np.where(batch.stack.real, batch.alphas_without_each().values, alpha[:, None])
    covariance = Covariance(*(each[0] for each in batch.covariance))
    mean = covariance.means.diagonal() + np.asarray(sample.centre)
    if not _could_change_notably(np.maximum(batch.high[0] - mean, mean - batch.low[0]), covariance):
        return None
    return alpha_without_each_of(sample, covariance, Parts.single_items(len(mean)), gaps=batch.gaps)[:1]


@np.errstate(all="ignore")
def _could_change_notably(reach: np.ndarray, covariance: Covariance) -> bool:
    """Whether someone as far from every item's mean as its `reach` could. If not, a pass is saved."""
    n, within, total = covariance.counts.min(), covariance.matrix.trace(), covariance.matrix.sum()
    # Bounds on that person's share of the total's variance, and on the change in variances over total.
    share = reach.sum() ** 2 / ((n - 2) * total)
    change = max(reach @ reach / ((n - 2) * total), share * within / total) / (1 - share)
    return not (0 < share < 1 and change * len(reach) / (len(reach) - 1) < 0.8 * NOTABLE_CHANGE)
