"""People's scores, from however many items they answered."""

import numpy as np


def prorated(answers: np.ndarray, min_answered: float = 0.5, n_items: int = 1) -> np.ndarray:
    """Each row's mean answer, times `n_items`. NaN unless they answered any item, and this share of all."""
    n_answered = np.count_nonzero(~np.isnan(answers), axis=1)
    enough = (n_answered > 0) & (n_answered >= min_answered * answers.shape[1] - 1e-9)
    return n_items * np.nansum(answers, axis=1) / np.where(enough, n_answered, np.nan)
