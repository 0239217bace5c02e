"""One row for each item, and for a multiple-choice test, one for each of its options."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.passes import in_batches
from fastrel._compute.sample import weights_of
from fastrel._compute.settings import Settings
from fastrel._inference.alpha import without_each_item
from fastrel._load.items import ItemScores
from fastrel._messages import Note, listing
from fastrel._methods.scale.coefficients import Matrices
from fastrel._methods.scale.one_factor import OneFactor
from fastrel._report.view import number
from fastrel._table.choices import Choices, scored

OMITTED = "(omitted)"
_FALSE_ALARMS = 0.01  # the chance that any wrong option of the test looks right


@np.errstate(all="ignore")
def item_table(
    names: Sequence[Hashable],
    sample: Matrices,
    weights: np.ndarray,
    one_factor: OneFactor,
    n_people: int,
    scores: ItemScores | None,
    settings: Settings,
) -> pd.DataFrame:
    """All from the whole scale's covariances, so that every figure describes the same people.

    Those are of the items times their `weights`, but each item is described in its own units.
    """
    (cov,), (correlations,), (sd,) = sample
    n_items, variances = len(cov), cov.diagonal()
    item_rest, alpha_if_dropped = without_each_item(variances, cov.sum(-1))
    omega_if_dropped = np.full(n_items, np.nan)

    def omega_without(items: np.ndarray) -> np.ndarray:
        kept = items[:, None] != np.arange(n_items)
        matrices = np.where(kept[:, :, None] & kept[:, None, :], correlations, np.eye(n_items))
        omega = one_factor.omega(matrices, sd * kept, rescue=False)
        return np.where(np.count_nonzero(sd * kept, axis=-1) > 2, omega, np.nan)

    if n_items > 3:
        omega_if_dropped = in_batches(omega_without, np.arange(n_items), n_items**2, settings)
    # Maximum likelihood divides by n, as weighted covariances already do.
    shrink = 1 if scores and scores.sample.weights is not None else 1 - 1 / n_people
    columns = {
        "mean": scores.means / weights if scores else np.nan,
        "sd": sd / weights,
        "n": scores.n_answers if scores else n_people,
        "item_rest": item_rest,
        "alpha_if_dropped": alpha_if_dropped,
        "omega_if_dropped": omega_if_dropped,
        "loading": one_factor.loadings * sd / weights * shrink**0.5,
        "std_loading": one_factor.loadings,
        "error_variance": one_factor.errors * variances / weights**2 * shrink,
    }
    if scores and scores.scale.choices:
        columns |= {"difficulty": columns["mean"], "discrimination": item_rest}
    return pd.DataFrame(columns, pd.Index(names, name="item", tupleize_cols=False))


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
