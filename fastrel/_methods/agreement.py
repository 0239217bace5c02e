"""`fastrel.agreement`: how much raters agree on categories, beyond chance.

Person i has m_i ratings, c_iq of them in category q, and d_ql is the distance between categories, from 0 to
1. The observed disagreement Do is the mean of c_i'd c_i / (m_i (m_i - 1)). A coefficient is 1 - Do / De:

    percent        De = 1
    cohen          De = the mean of s_g'd s_h over pairs of raters, each with their own shares s
    fleiss         De = pi'd pi, for the categories' mean shares pi
    gwet           De = 1 - sum(1 - d) sum(pi (1 - pi)) / (Q (Q - 1))
    krippendorff   De = t'd t / (N (N - 1)), for the counts t of all N paired ratings; Do weights by m_i
"""

from dataclasses import field
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse, special

from fastrel._compute.features import Features
from fastrel._compute.limits import refuse_above
from fastrel._compute.sample import Sample, SparseRows
from fastrel._compute.settings import Settings
from fastrel._inference.infer import infer
from fastrel._inference.intervals import DEFAULT_METHOD, few_people_notes
from fastrel._inference.statistic import Limits, Scale, Statistic
from fastrel._load.ratings import SIZE_FREE_DISTANCES, Ratings, load_ratings
from fastrel._messages import NO_VALUE, Note, WayOn, count, listing
from fastrel._methods.icc import FEW_TO_LIST, RatersResult, rater_means
from fastrel._options import MethodOption, RatingOptions, declare
from fastrel._report import references
from fastrel._report.result import NOT_IN_JSON, named_figures
from fastrel._report.view import Estimate, Table, View, bounds, number
from fastrel._rules.wild_scores import wild_score_notes
from fastrel._run import analyse_each, analysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_TALLIES = 2 * 10**9  # people times the counts that are kept of each
_MOST_FOR_COHEN = 2 * 10**8  # people times raters times categories
_MOST_CATEGORIES = 200  # more distinct numbers than this are measurements
_MOST_GRADES = 12  # with more, the ordinal alpha's interval would cost more than all the rest
_NAMES = ("percent", "cohen", "fleiss", "gwet", "krippendorff")
_POWERS = {"nominal": 0, "linear": 1}  # of the difference between categories; the other distances square it
_FEWEST_APART = 5  # a rater's ratings, which could otherwise all be of a rare category
_PARADOX = 0.2  # Gwet's coefficient lies this far above kappa


class AgreementOptions(RatingOptions, MethodOption):
    distance: Literal["nominal", "linear", "quadratic", "ordinal", "interval"] = declare(
        "How much a disagreement counts: nominal, all alike; linear, by the difference; quadratic or "
        "interval, by its square; ordinal, by the squared difference in rank.",
        default="nominal",
    )


class AgreementResult(RatersResult):
    """The result of `fastrel.agreement`.

    Its coefficients are percent (a proportion), cohen, fleiss, gwet and krippendorff, which is the
    `estimate`.

    Attributes
    ----------
    by_category
        For each category, its `share` of the ratings; `agreement`, the chance that a second rater chooses it
        when one has; and Fleiss's `kappa` for it against all others.
    distance
        How disagreements were weighted.
    ordinal, ordinal_interval
        Where numbers were taken as unordered: Krippendorff's alpha if they are grades, and for up to 12
        grades its limits. Otherwise None.
    """

    by_category: pd.DataFrame
    distance: str
    ordinal: float | None
    ordinal_interval: tuple[float, float] | None
    _categories: np.ndarray = field(metadata=NOT_IN_JSON)

    def _of_raters(self) -> dict[str, np.ndarray]:
        """A rater's agreement is the plain one, of their ratings with the others' for the same people."""
        ratings = self._ratings
        means = {} if self.distance == "nominal" else {"mean": rater_means(ratings, ratings.value)}
        return means | _Tallies(ratings, self.distance, self._categories).by_rater()

    @property
    def _labels(self) -> dict[str, str]:
        weighted = self.distance != "nominal"
        cohen = "Cohen's kappa" if self.n_raters == 2 else "Conger's kappa"
        return {
            "krippendorff": "Krippendorff's alpha",
            **({} if self._unknown else {"cohen": cohen}),
            "fleiss": "Fleiss's kappa",
            "gwet": "Gwet's AC2" if weighted else "Gwet's AC1",
            "percent": "weighted agreement" if weighted else "proportion agreeing",
        }

    def key_figures(self) -> list[Estimate]:
        return [each._replace(name=self._labels[each.name]) for each in super().key_figures()]

    @property
    def sampling_sentence(self) -> str:
        added = ", and allow for rare cases that a sample may lack" * (self.method == DEFAULT_METHOD)
        return f"The intervals treat the raters as {'a sample' if self._unknown else 'fixed'}{added}."

    def view(self) -> View:
        title = (
            f"Agreement ({self.distance}): {self._raters_counted}, "
            f"{count(self.n_people, 'person')}, {count(self.n_ratings, 'rating')}{self.design_phrase}"
        )
        table, alpha = self.table(self._labels), self.estimate_of("krippendorff")
        found = self.in_words(alpha._replace(name=f"Krippendorff's alpha ({self.distance})"))
        if self.ordinal is not None:
            ordinal = Estimate("the ordinal alpha", self.ordinal, self.ordinal_interval)
            graded = ["  as grades (ordinal)", number(ordinal.value), bounds(ordinal.interval)]
            table = Table(table.header, [table.rows[0], graded, *table.rows[1:]])
            found += f", and {self.in_words(ordinal)}"
        blocks: list[str | Table] = [table]
        if 0 < len(self.by_category) <= FEW_TO_LIST:
            rows = [[str(name), *map(number, row)] for name, *row in self.by_category.itertuples()]
            blocks.append(Table(["category", *self.by_category], rows))
        blocks += self._raters_block("agreement with the others", "alpha")
        methods = (
            f"Among {self._raters_counted}, {found} ({self.details(self.method)}). {self.sampling_sentence}"
        )
        return View(title, blocks, self.notes, methods, [references.KRIPPENDORFF, *self.sources(self.method)])

    def draw(self, ax: "Axes") -> None:
        self.draw_coefficients(ax, self._labels)


@analysis(
    AgreementOptions, AgreementResult, summary="Kappa and Krippendorff's alpha, for raters' categories."
)
def agreement(data: Any, options: AgreementOptions) -> Any:
    """Krippendorff's alpha, Cohen's and Fleiss's kappa, Gwet's AC and plain agreement among raters.

    Ratings may be labels, ordered categories or numbers, and may have gaps. The intervals describe these
    raters on new people. In R: `irr::kripp.alpha`, `irr::kappa2`, `irr::kappam.fleiss` and irrCAC.

    Parameters
    ----------
    data
        A frame, an array or a path: with a column for each rater, or with a row for each rating.

    Examples
    --------
    >>> import fastrel as fr
    >>> coded = {"Ann": list("aabbccab"), "Bo": list("aabbcbac")}
    >>> fr.agreement(coded).coefficients["percent"]
    0.75
    """
    how = options.distance, options.method, options.settings, options.scale_range
    return analyse_each(*load_ratings(data, options, options.distance), lambda own: agreement_of(own, *how))


def _declared(ratings: Ratings, scale_range: tuple[float, float] | None) -> np.ndarray:
    """The categories that raters could choose, as far as the user has said. Gwet's chance depends on them."""
    if ratings.labels:
        return np.arange(1.0, len(ratings.labels) + 1)
    if scale_range and np.ptp(scale_range) < _MOST_CATEGORIES:
        steps = np.arange(scale_range[0], scale_range[1] + 0.5)
        if np.isin(ratings.value, steps).all():
            return steps
    return np.array([])


def agreement_of(
    ratings: Ratings, distance: str, method: str, settings: Settings, ends: tuple[float, float] | None = None
) -> AgreementResult:
    """`ends` are the lowest and the highest possible rating."""
    tallies = _Tallies(ratings, distance, _declared(ratings, ends))
    sums = ratings.weights @ tallies.table

    def with_imagined_people(level: float) -> Limits:
        """A small sample may hold no disagreement, or no agreement on a rare category, and so show no error.

        Adding z^2 such people moves a proportion of 0 to Wilson's limit. In a large sample they vanish.
        """
        weight = special.ndtri((1 + level) / 2) ** 2
        moved = tallies.coefficients(sums + weight * tallies.imagined)
        return Limits(np.fmin(moved[0], estimate), np.fmax(moved[1], estimate))

    def value(sums: np.ndarray) -> np.ndarray:
        found = tallies.coefficients(sums)
        # Without the only person in a rare category, kappa is undefined. The imagined people then set the
        # limits.
        return np.where(np.isnan(found), estimate, found) if method == DEFAULT_METHOD else found

    estimate = tallies.coefficients(sums[None])[0]
    statistic = Statistic(
        names=[*_NAMES, "ordinal"][: len(estimate)],
        features=Features(len(sums)),
        value=value,
        scale=_ARCSINE,
        estimate=estimate,
        overfitted=["gwet"] if method == DEFAULT_METHOD else [],  # sum(pi^2) is too high in a sample
        other_error=with_imagined_people if method == DEFAULT_METHOD else None,
    )
    found = infer(Sample(SparseRows(tallies.table), design=ratings.design), statistic, method, settings)
    by_category = tallies.by_category()
    notes = [
        *found.notes(_NAMES.index("krippendorff"), "Krippendorff's alpha"),
        *few_people_notes(ratings.n_people),
    ]
    if distance not in SIZE_FREE_DISTANCES:
        notes += wild_score_notes(ratings.person, ratings.rater, ratings.value)
    figures = {
        name: each.within(0.0 if name == "percent" else -1.0, 1.0)
        for name, each in named_figures(found).items()
    }
    ordinal = figures.pop("ordinal", None)
    if tallies.maybe_grades and not ordinal and len(tallies.values) <= _MOST_CATEGORIES:
        graded = _Tallies(ratings, "ordinal", tallies.values)
        ordinal = Estimate("ordinal", graded.coefficients((ratings.weights @ graded.table)[None])[0, -1])
    return AgreementResult.of(
        found,
        figures=figures,
        ordinal=ordinal and ordinal.value,
        ordinal_interval=ordinal and ordinal.interval,
        recommended="krippendorff",
        by_category=by_category,
        distance=distance,
        _ratings=ratings,
        _categories=tallies.values,
        n_people=ratings.n_people,
        notes=[*ratings.notes, *notes, *_notes(tallies, found.by_name(estimate), by_category)],
    )


def _arcsine(values: np.ndarray) -> np.ndarray:
    return np.arcsin(np.where(abs(values) < 1 + 1e-9, np.clip(values, -1, 1), np.nan))


# Kappa's variance is about (1 - kappa^2) / n, which this evens out. Unlike Fisher's z it reaches 1.
_ARCSINE = Scale(_arcsine, lambda angles: np.sin(np.clip(angles, -np.pi / 2, np.pi / 2)))


class _Tallies:
    """What is counted of each person, in a sparse `table`; and the coefficients from sums of its rows.

    `imagined` holds two such rows, averaged over the categories: of a person on whom raters disagree, and of
    one on whom they agree. The more disagreements the sample has shown, the surer the imagined one is a near
    miss.
    """

    def __init__(self, ratings: Ratings, distance: str, declared: np.ndarray) -> None:
        self.ratings, self.distance = ratings, distance
        among_used, used = pd.factorize(ratings.value, sort=True)
        self.values = np.union1d(used, declared)
        n, k, size = ratings.n_people, len(ratings.raters), len(self.values)
        self.positions = (self.values - self.values[0]) / np.ptp(self.values)
        self.all_distances = self._expected(np.ones(size), self.positions)
        person, rater, category = _with_imagined(ratings, among_used, len(used))
        category = np.searchsorted(self.values, used)[category]
        self.category = category[: len(among_used)]
        numbers = all(isinstance(label, Real) for label in ratings.labels or [])
        self.maybe_grades = distance == "nominal" and numbers and len(used) > 2
        m = np.bincount(person)[:, None]
        counts = sparse.csr_array((np.ones(len(person)), (person, category)), shape=(len(m), size))
        self.counts = counts[:n]
        self.measured = distance in ("quadratic", "interval") and size > _MOST_CATEGORIES
        pairs, paired = self._pairs(counts, distance), m > 1
        ranked = {}
        if self.maybe_grades and len(used) <= _MOST_GRADES:
            ranked["ranked"] = self._pairs(counts, "ordinal") * (paired / np.maximum(m - 1, 1))
        basis = self._three_point_basis() if self.measured else sparse.eye_array(size, format="csr")
        self.basis = basis
        counts, size = counts @ basis, basis.shape[1]
        blocks = {
            "people": sparse.csr_array(paired.astype(float)),
            "by_person": pairs * (paired / np.maximum(m * (m - 1), 1)),
            "by_rating": pairs * (paired / np.maximum(m - 1, 1)),
            "counts": counts * paired,
            "shares": counts * (1 / m),
            **ranked,
        }
        if k < len(ratings.value) and n * k * size <= _MOST_FOR_COHEN:
            own = basis[category].tocoo()
            cells = person[own.row], rater[own.row] * size + own.col
            blocks["raters"] = sparse.csr_array((own.data, cells), shape=(len(m), k * size))
        edges = np.cumsum([0, *(block.shape[1] for block in blocks.values())])
        way_on = WayOn("For measurements, pass", distance="interval")
        refuse_above(n * int(edges[-1]), MAX_TALLIES, "counts of categories", way_on)
        self.columns = dict(zip(blocks, map(slice, edges, edges[1:]), strict=True))
        table = sparse.hstack([block.tocsr() for block in blocks.values()], format="csr")
        one_step, two_steps, far, agreed = table[n:].toarray().reshape(4, -1, table.shape[1]).mean(1)
        near = (one_step + two_steps) / 2
        n_disputed = np.count_nonzero(np.diff(self.counts.indptr) > 1)
        self.table, self.imagined = table[:n], np.array([near + (far - near) / (n_disputed + 1), agreed])

    def _pairs(self, counts: sparse.csr_array, distance: str) -> sparse.csr_array:
        """Each person's c'd c. Ordinal distances change with the sample, so their pairs stay apart."""
        cells, first, second = _cells_in_pairs(counts)
        times, low, high = 2 * cells.data[first] * cells.data[second], cells.col[first], cells.col[second]
        if distance == "ordinal":
            column, pairs = pd.factorize(low.astype(np.int64) * counts.shape[1] + high)
            self.low, self.high = np.divmod(pairs, counts.shape[1])
            return sparse.csr_array((times, (cells.row[first], column)), shape=(counts.shape[0], len(pairs)))
        distances = times * abs(self.positions[high] - self.positions[low]) ** _POWERS.get(distance, 2)
        by_person = np.bincount(cells.row[first], distances, counts.shape[0]).astype(float)
        return sparse.csr_array(by_person[:, None])

    def _three_point_basis(self) -> sparse.csr_array:
        """Squared distances need only two moments, so a number can be a signed blend of 0, 1/2 and 1."""
        x, self.positions = self.positions, np.array([0, 0.5, 1])
        return sparse.csr_array(np.column_stack([(1 - x) * (1 - 2 * x), 4 * x * (1 - x), x * (2 * x - 1)]))

    def _expected(self, shares: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """s'd s for shares (..., Q), without forming d."""
        whole = shares.sum(-1)
        if self.distance == "nominal":
            return whole**2 - np.vecdot(shares, shares)
        if self.distance == "linear":
            below = shares.cumsum(-1)[..., :-1]
            return 2 * np.vecdot(below * (whole[..., None] - below), np.diff(positions))
        return _squared_distances(shares, positions)

    @np.errstate(all="ignore")
    def coefficients(self, sums: np.ndarray) -> np.ndarray:
        """(B, width) -> (B, 5); and a sixth, the ordinal alpha, if the categories may be grades."""
        part = {name: sums[:, columns] for name, columns in self.columns.items()}
        counts, shares = part["counts"], part["shares"] / part["shares"].sum(1, keepdims=True)
        positions, distances, all_distances = self.positions[None], np.ones(1), self.all_distances
        if self.distance == "ordinal":
            positions = _ranks(counts)
            distances = (positions[:, self.high] - positions[:, self.low]) ** 2
            all_distances = self._expected(np.ones_like(positions), positions)
        observed = np.vecdot(part["by_person"], distances) / part["people"][:, 0]
        size, n_paired = len(self.values), counts.sum(1)
        concentration = self._concentration if self.measured else np.vecdot(shares, shares)
        by_rating = np.vecdot(part["by_rating"], distances) / n_paired
        cohen = self._between_raters(part["raters"], positions) if "raters" in part else np.nan
        gwet = 1 - (size**2 - all_distances) * (1 - concentration) / (size * (size - 1))
        fleiss = self._expected(shares, positions)
        krippendorff = self._expected(counts / n_paired[:, None], positions) * n_paired / (n_paired - 1)
        pairs = [*((observed, each) for each in (1, cohen, fleiss, gwet)), (by_rating, krippendorff)]
        if "ranked" in part:
            ranks = _ranks(counts)
            apart = np.vecdot(part["ranked"], (ranks[:, self.high] - ranks[:, self.low]) ** 2)
            pairs.append((apart, _squared_distances(counts, ranks) / (n_paired - 1)))
        return np.column_stack([1 - do / np.where(de > 1e-13, de, np.nan) for do, de in pairs])

    def _between_raters(self, counts: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Conger's chance disagreement, among the raters who have a rating in this resample."""
        counts = counts.reshape(len(counts), len(self.ratings.raters), -1)
        totals = counts.sum(-1, keepdims=True)
        shares = counts / np.where(totals > 1e-9, totals, np.inf)
        k = np.count_nonzero(totals > 1e-9, axis=(1, 2))
        with_self = self._expected(shares, positions[:, None]).sum(1)
        return (self._expected(shares.sum(1), positions) - with_self) / (k * (k - 1))

    @cached_property
    def _shares(self) -> np.ndarray:
        return (self.ratings.weights / self.ratings.counts) @ self.counts / self.ratings.n_people

    @cached_property
    def _concentration(self) -> float:
        """sum(pi^2). Among measurements it is near 0, so resamples keep the sample's."""
        return float(self._shares @ self._shares)

    @np.errstate(all="ignore")
    def by_category(self) -> pd.DataFrame:
        m, shares = self.ratings.counts, self._shares
        paired = self.ratings.weights * (m > 1)
        weights = paired / paired.sum() / np.maximum(m * (m - 1), 1)
        chosen, twice = (weights * (m - 1)) @ self.counts, weights @ (self.counts.power(2) - self.counts)
        figures = {
            "share": shares,
            "agreement": twice / chosen,
            "kappa": 1 - (chosen - twice) / (shares * (1 - shares)),
        }
        shown = slice(0 if self.measured else None)
        names = pd.Index(list(map(self.ratings.name_of, self.values[shown].tolist())), name="category")
        return pd.DataFrame({name: each[shown] for name, each in figures.items()}, names)

    def by_rater(self) -> dict[str, np.ndarray]:
        """Each rater's plain agreement with the others, and Krippendorff's alpha without them."""
        ratings, k, size = self.ratings, len(self.ratings.raters), len(self.values)
        person, rater, m = ratings.person, ratings.rater, ratings.counts[ratings.person]
        weights, paired = ratings.weights[person], (ratings.weights * (ratings.counts > 1)) @ self.counts
        # A person with two ratings is lost along with either.
        lost = sparse.csr_array((weights * (m > 2), (rater, self.category)), (k, size))
        lost += sparse.csr_array((weights * (m == 2), (rater, person)), (k, ratings.n_people)) @ self.counts
        left = paired @ self.basis - (lost @ self.basis).toarray()
        cells, first, second = _cells_in_pairs(self.counts)
        cell = np.searchsorted(cells.row.astype(int) * size + cells.col, person * size + self.category)

        def figures(positions: np.ndarray) -> dict[str, np.ndarray]:
            steps = abs(positions[cells.col[first]] - positions[cells.col[second]])
            distances = steps ** _POWERS.get(self.distance, 2)
            own = np.bincount(first, distances * cells.data[second], cells.nnz)[cell]
            own += np.bincount(second, distances * cells.data[first], cells.nnz)[cell]
            mean, whole = own / np.maximum(m - 1, 1), np.bincount(person, own)[person]
            change = (whole - 2 * own) / np.maximum(m - 2, 1) - whole / np.maximum(m - 1, 1)
            observed = weights @ mean + np.bincount(rater, weights * change)
            expected = self._expected(left, self.positions if self.measured else positions)
            without = 1 - (left.sum(1) - 1) * observed / np.where(expected > 1e-9, expected, np.nan)
            return {"agreement": 1 - rater_means(ratings, mean, m > 1), "without": without}

        if self.distance != "ordinal":
            return figures((self.values - self.values[0]) / np.ptp(self.values))
        found = figures(_ranks(paired))
        if k <= FEW_TO_LIST:  # one of many raters hardly moves the ranks
            found["without"] = np.array([figures(_ranks(own))["without"][at] for at, own in enumerate(left)])
        return found


def _ranks(counts: np.ndarray) -> np.ndarray:
    """The categories' mean ranks (..., Q), scaled to run from 0 to 1."""
    ranks = counts.cumsum(-1) - counts / 2
    return (ranks - ranks[..., :1]) / (ranks[..., -1:] - ranks[..., :1])


def _squared_distances(shares: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return 2 * (shares.sum(-1) * np.vecdot(shares, positions**2) - np.vecdot(shares, positions) ** 2)


def _cells_in_pairs(counts: sparse.csr_array) -> tuple[sparse.coo_array, np.ndarray, np.ndarray]:
    """The filled cells, and the first and the second of each pair of them that share a row."""
    cells = counts.tocoo()
    n_later = counts.indptr[cells.row + 1] - np.arange(counts.nnz) - 1
    first = np.repeat(np.arange(counts.nnz), n_later)
    return cells, first, first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(n_later) - n_later, n_later)


def _with_imagined(
    ratings: Ratings, category: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each rating's person, rater and category, followed by those of the imagined people."""
    raters = np.arange(round(ratings.counts[ratings.counts > 1].mean()))
    agreed = np.linspace(0, size - 1, min(size, FEW_TO_LIST)).round().astype(int)[:, None] + 0 * raters
    # Misses by one step and by two, towards the further end; a far miss; and agreement.
    steps = np.array([1, 2])[:, None, None] * np.where(2 * agreed < size - 1, 1, -1)
    others = [*np.clip(agreed + steps, 0, size - 1), (agreed + size // 2) % size, agreed]
    people = ratings.n_people + np.arange(len(others) * len(agreed))
    return (
        np.append(ratings.person, people.repeat(len(raters))),
        np.append(ratings.rater, np.tile(raters, len(people))),
        np.append(category, np.where(raters % 2, others, agreed)),
    )


def _raters_apart(ratings: Ratings, category: np.ndarray) -> list[Any]:
    """The raters none of whose categories anyone else uses, but for those with very few ratings."""
    uses = np.zeros((len(ratings.raters), category.max() + 1), dtype=bool)
    uses[ratings.rater, category] = True
    apart = ~uses[:, uses.sum(0) > 1].any(1) & (np.bincount(ratings.rater) >= _FEWEST_APART)
    return [ratings.raters[at] for at in np.flatnonzero(apart)]


def _notes(tallies: _Tallies, found: dict[str, float], by_category: pd.DataFrame) -> list[Note]:
    notes, ratings, values = [], tallies.ratings, tallies.values
    if n_once := int(np.sum(ratings.counts == 1)):
        text = (
            f"{count(n_once, 'person')} had one rating, which counts only towards chance in the kappas and "
            "Gwet's coefficient."
        )
        notes.append(Note("rated-once", text))
    if tallies.maybe_grades:
        text = f"The {len(values):,} numbers were taken as unordered labels, so a near miss counts in full."
        grades = WayOn("If they are grades, pass", distance="ordinal")
        measurements = WayOn("For measurements, pass", distance="interval")
        notes.append(Note("numbers-as-labels", text, grades, measurements, serious=bool(np.any(values % 1))))
    if 0 < len(by_category) <= FEW_TO_LIST and (apart := _raters_apart(ratings, tallies.category)):
        text = f"No other rater uses any category of {listing(apart)}."
        renamed = WayOn("If they only name them differently, pass", recode=NO_VALUE)
        notes.append(Note("unshared-labels", text, renamed, serious=True))
    shares = by_category["share"]
    if found["gwet"] - found["fleiss"] > _PARADOX and shares.max() > 2 / 3:
        text = (
            f"{shares.max():.0%} of the ratings are {shares.index.tolist()[shares.argmax()]!r}, so agreement "
            "by chance is high, and kappa and alpha are low although raters mostly agree. They show how well "
            "the rarer cases are told apart. Report them with the agreement by category; Gwet's coefficient "
            "mostly reflects the common one."
        )
        notes.append(Note("skewed-prevalence", text))
    if "raters" not in tallies.columns and len(ratings.raters) < len(ratings.value):
        text = "Conger's kappa is not computed for so many raters and categories. Fleiss's serves instead."
        notes.append(Note("no-conger", text))
    return notes
