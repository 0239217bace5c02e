"""Numbers that name the options chosen in a test, and so are no scores."""

import numpy as np

from fastrel._messages import Note, option

_ROWS_JUDGED, _ITEMS_JUDGED, _MOST_OPTIONS = 1000, 40, 6


def option_number_notes(answers: np.ndarray) -> list[Note]:
    """A note if the numbers seem to name a test's options: items agree on who chose the commonest."""
    answers = answers[:_ROWS_JUDGED, :_ITEMS_JUDGED]
    values = np.unique(answers[~np.isnan(answers)])
    if not (3 <= len(values) <= _MOST_OPTIONS and answers.shape[1] >= 5 and len(answers) >= 30):
        return []
    commonest = values[(answers == values[:, None, None]).sum(1).argmax(0)]
    filled = np.where(np.isnan(answers), commonest, answers)
    if len(set(commonest)) < 3 or _agreement(filled == commonest) < max(1.3 * _agreement(filled), 0.08):
        return []
    text = (
        "The numbers seem to name the options chosen in a test, and not to be scores. If so, this figure "
        f"means nothing: give each item's right option in {option('answers')}."
    )
    return [Note("option-numbers", text, serious=True)]


def _agreement(answers: np.ndarray) -> float:
    """The items' mean correlation, once each is turned to agree with their first component."""
    with np.errstate(all="ignore"):  # less its first answer, a constant item is exactly 0
        corr = np.nan_to_num(np.corrcoef(np.subtract(answers, answers[0], dtype=float).T))
    return float((np.linalg.eigvalsh(corr)[-1] - 1) / (len(corr) - 1))
