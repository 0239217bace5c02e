"""The stated limits, which docs/limits.md lists. A job past one is refused before it allocates."""

from fastrel._messages import InputError, WayOn, large_number

MAX_ITEMS = 5_000  # wherever their covariance matrix is needed
MAX_COMPLETE_ITEMS = 1_000_000
MAX_ITEMS_TO_SPLIT = 1_000  # from their covariances
MAX_ITEMS_ENUMERATED = 50
MAX_FACTORED_ITEMS, MAX_FACTORS = 300, 30
MAX_RESAMPLES = 10_000_000
MAX_RANDOM_SPLITS = 10**10
MAX_COEFFICIENTS = 10**14
MAX_TABLE_CELLS = 10**8
MAX_SIMULATED_VALUES = 10**9
MAX_MEGABYTES_IN_PAGE = 200


def refuse_above(size: int, limit: int, what: str, advice: str | WayOn) -> None:
    if size > limit:
        finding = f"This job has {large_number(size)} {what}; the limit is {large_number(limit)}."
        raise InputError(finding, advice) if isinstance(advice, WayOn) else InputError(f"{finding} {advice}")
