"""`fastrel.generalizability`: the reliability of a mean over tasks, raters, days or other facets.

Each effect's variance is divided by the sizes of its facets, and a negative one counts as 0. Then

    T = the effects of the person with no random facet       G   = T / (T + d)
    d = the effects of the person with a random facet        Phi = T / (T + D)
    D = all effects with a random facet                      sem = sqrt(d), sqrt(D)

The default interval adds three errors in quadrature: of the people, of the facets' strictness, and of levels
that tell people apart unequally well.
"""

from collections.abc import Hashable, Mapping
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.features import Features, OfSums
from fastrel._compute.limits import refuse_above
from fastrel._compute.passes import as_floats
from fastrel._compute.sample import Design, Sample, as_counts
from fastrel._compute.settings import Settings
from fastrel._flags import COLUMN, COLUMNS, NUMBER, Flag, assignments, word_or_number
from fastrel._inference.infer import infer
from fastrel._inference.intervals import DEFAULT_METHOD, few_people_notes
from fastrel._inference.statistic import LOG, RAW, Limits, Statistic, fisher_scale
from fastrel._load.steps import each_subset, load
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, known_as, listing, option
from fastrel._methods.reml import PERSON, Effect
from fastrel._methods.variance_components import Decomposition, FacetModel, other_levels, true_share
from fastrel._options import MethodOption, Names, Options, declare, in_range, proportion
from fastrel._report import references
from fastrel._report.result import CoefficientsResult, named_figures
from fastrel._report.view import Table, View, amount, bounds, number
from fastrel._rules.wild_scores import wild_score_notes
from fastrel._run import analyse_each, analysis
from fastrel._table import table as tables
from fastrel._table.names import as_list, find_column, find_columns
from fastrel._table.selection import rows_left_out

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_FACETS = 4
_LABELS = {"G": "G    for ranking people", "Phi": "Phi  for comparing them with a standard"}
_Z = fisher_scale(1)
_MOST_LEFT_OUT = 10  # a facet with more levels is left out in this many parts
_MULTIPLES = (0.5, 1.5, 2, 3)  # of each size, in the D-study
_DESIGNS_TRIED, _LARGEST_TRIED = 30_000, 200


def _by_facet(name: str, value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{option(name)} must be a dict with an entry for each facet, not {value!r}.")
    return value


def _typed_sizes(texts: tuple[str, ...]) -> dict[str, Any]:
    return {name: word_or_number(",".join(each)) for name, each in assignments(texts).items()}


class GeneralizabilityOptions(Options, MethodOption, without=["items", "key", "reverse", "answers"]):
    person: Names | None = declare("The column, or columns, of who or what was scored.", COLUMNS)
    value: Hashable | None = declare("The column of scores.", COLUMN)
    facets: Names | None = declare("Up to four columns that say how, such as task and rater.", COLUMNS)
    nested: Mapping[Any, Any] | None = declare(
        "For a facet whose levels are not shared, what they lie within: other facets, or the person.",
        Flag("FACET=COLUMNS", assignments, repeated=True),
        _by_facet,
    )
    fixed: Names | None = declare("Facets whose levels are the only ones that matter.", COLUMNS)
    sizes: Mapping[Any, float] | None = declare(
        "How many levels of a facet a person's score will average. By default, as many as here.",
        Flag("FACET=COUNT", _typed_sizes, repeated=True),
        _by_facet,
    )
    target: float = declare("The Phi for which the cheapest design is sought.", NUMBER, proportion, 0.8)


class GeneralizabilityResult(CoefficientsResult):
    """The result of `fastrel.generalizability`. Its coefficients are G and Phi, which is the `estimate`.

    Attributes
    ----------
    variance, share
        Each effect's variance, keyed by its columns joined with ":", and its share of them all.
    sem, sem_intervals
        The "relative" and the "absolute" standard error of a person's mean score, and their limits.
    sizes
        The levels of each facet that this mean is taken over.
    d_study
        G, Phi and the two errors at other sizes of the random facets.
    target, cheapest
        A wanted Phi, and the sizes that reach it with the fewest scores for each person; None if none do.
    nested, fixed
        What each nested facet lies within, and the facets that are not sampled.
    n_scores, balanced
        The scores used, and whether they fill the design. If not, the variances are fitted by REML.
    """

    variance: dict[str, float]
    share: dict[str, float]
    sem: dict[str, float]
    sem_intervals: dict[str, tuple[float, float] | None]
    sizes: dict[Hashable, float]
    d_study: pd.DataFrame
    target: float
    cheapest: dict[Hashable, float] | None
    nested: dict[Hashable, list[Hashable]]
    fixed: list[Hashable]
    n_scores: int
    balanced: bool

    @property
    def _random(self) -> list[Hashable]:
        return [name for name in self.sizes if name not in self.fixed]

    def _phi_by_size(self) -> pd.DataFrame:
        """With a row for each size of the first random facet, and a column for each of the second's."""
        rows, columns = self.d_study, dict(zip(self.sizes, self.d_study, strict=False))
        for name in self._random[2:]:
            rows = rows[rows[columns[name]] == self.sizes[name]]
        first, *second = (columns[name] for name in self._random[:2])
        if not second:
            return rows.set_index(first)[["Phi"]]
        table = rows.pivot(index=first, columns=second[0], values="Phi")
        return table.rename(columns=lambda size: f"{second[0]} {size:.4g}")

    @property
    def sampling_sentence(self) -> str:
        levels = [f"{name} levels" for name in self._random if self.method == DEFAULT_METHOD]
        sampled = listing(["people", *levels]) if levels else "people alone"
        return f"The intervals allow for the sampling of {sampled}."

    def view(self) -> View:
        def facet(name: Hashable) -> str:
            place = f"within {listing(self.nested[name])}" if name in self.nested else "crossed with people"
            return f"{name} ({'fixed' if name in self.fixed else 'random'}, {place})"

        def levels(sizes: Mapping[Hashable, float]) -> str:
            return listing(f"{size:.4g} {name} level{'s' * (size != 1)}" for name, size in sizes.items())

        design, by_size = listing(map(facet, self.sizes)), self._phi_by_size()
        fitted = "analysis of variance" if self.balanced else "REML"
        errors = listing(
            f"{amount(each)} {bounds(self.sem_intervals[name], written=amount)} ({name})"
            for name, each in self.sem.items()
        )
        cheapest = f"costs least with {levels(self.cheapest)}" if self.cheapest else "is out of reach"
        blocks: list[str | Table] = [
            f"Facets: {design}. A person's score is the mean over {levels(self.sizes)}.",
            self.table(_LABELS),
            f"Its standard error of measurement is {errors}.",
            Table(
                ["effect", f"variance ({fitted})", "share"],
                [[name, amount(each), number(self.share[name])] for name, each in self.variance.items()],
            ),
            Table(
                [str(by_size.index.name), *by_size],
                [[f"{size:.4g}", *map(number, row)] for size, *row in by_size.itertuples()],
                caption="Phi at other sizes",
            ),
            f"A Phi of {number(self.target, 2)} {cheapest}.",
        ]
        methods = (
            f"In a generalizability study of {design}, variance components were estimated by {fitted}. For a "
            f"mean over {levels(self.sizes)}, {self.in_words(self.estimate_of('Phi'))}, and "
            f"{self.in_words(self.estimate_of('G'))} ({self.details(self.method)}). " + self.sampling_sentence
        )
        title = f"Generalizability: {count(self.n_scores, 'score')}, {count(self.n_people, 'person')}"
        cited = [references.BRENNAN, *self.sources(self.method)]
        return View(title + self.design_phrase, blocks, self.notes, methods, cited)

    def draw(self, ax: "Axes") -> None:
        from fastrel._report import plots

        by_size = self._phi_by_size()
        for (name, phi), colour, marker in zip(by_size.items(), plots.COLOURS, plots.MARKERS, strict=False):
            ax.plot(phi, color=colour, marker=marker, label=plots.short(name))
        ax.axhline(self.target, color=plots.GREY, linestyle="dashed", label="target")
        ax.set_xlabel(f"levels of {plots.short(by_size.index.name)}")
        ax.set_ylabel("Phi")
        plots.legend_below(ax, 4)


@analysis(
    GeneralizabilityOptions, GeneralizabilityResult, summary="G and Phi over tasks, raters and other facets."
)
def generalizability(data: Any, options: GeneralizabilityOptions) -> Any:
    """A generalizability study and its decision study, for scores from several tasks, raters or days at once.

    The facets may be crossed or nested, and random or fixed. Scores with gaps are fitted by REML. In R: lme4
    with a term for each effect, and `gtheory::dstudy`.

    Parameters
    ----------
    data
        A frame or a path, with a row for each score.

    Examples
    --------
    >>> import fastrel as fr
    >>> marks = fr.simulate.essays()
    >>> result = fr.generalizability(marks, person="person", value="score", facets=["task", "rater"])
    >>> result.sizes
    {'task': 4.0, 'rater': 3.0}
    """
    if options.value is None:
        raise InputError("The scores are not named.", WayOn("For their column, pass", value=NO_VALUE))
    with known_as({"items": option("value")}):
        layout = tables.Layout("value", ("person", "facets"))
        table, scales = load(data, layout, options.but(items=[options.value]))
    if len(table.names) > 1:
        raise InputError(f"{option('value')} must name one column, not {listing(table.names)}.")
    plan = _plan(table, options)
    subsets = each_subset(table, scales, lambda group, _: group)
    return analyse_each(subsets, table.notes, partial(_of_group, plan, options))


class Plan(NamedTuple):
    """What the call says of the factors, numbered as in `names`: the person, and then the facets."""

    names: list[Hashable]
    families: list[Effect]  # each factor with all that it lies within
    random: Effect
    sizes: dict[int, float]
    target: float

    def parents(self, factor: int) -> list[Hashable]:
        return [self.names[each] for each in sorted(self.families[factor] - {factor})]


def _plan(table: tables.Table, options: GeneralizabilityOptions) -> Plan:
    people, facets = table.roles["person"], table.roles["facets"]
    refuse_above(len(facets), MAX_FACETS, "facets", "Average over the least important first.")
    places = dict.fromkeys(people, 0) | {name: at for at, name in enumerate(facets, 1)}

    def factor(name: Any, keyword: str, among: list[Hashable] = facets) -> int:
        if (column := find_column(table.columns, name, keyword)) not in among:
            raise InputError(f"{option(keyword)} names {column!r}, which is not one of {listing(among)}.")
        return places[column]

    families = [frozenset({at}) for at in range(len(facets) + 1)]
    for name, parents in (options.nested or {}).items():
        families[factor(name, "nested")] |= {
            factor(each, "nested", list(places)) for each in as_list(parents)
        }
    for _ in facets:  # what lies within a facet lies within its parents too
        families = [frozenset().union(*map(families.__getitem__, each)) for each in families]
    if len(set(families)) < len(families):
        raise InputError(f"In {option('nested')}, two facets cannot each lie within the other.")
    fixed = {factor(name, "fixed") for name in find_columns(table.columns, options.fixed, "fixed")}
    if len(fixed) == len(facets):
        raise InputError(f"With every facet in {option('fixed')}, nothing is left to count as error.")
    sizes = {factor(name, "sizes"): in_range("sizes", n, 1, 1e9) for name, n in (options.sizes or {}).items()}
    names = [people[0] if len(people) == 1 else "/".join(map(str, people)), *facets]
    return Plan(names, families, frozenset(range(1, len(names))) - fixed, sizes, options.target)


def _of_group(plan: Plan, options: GeneralizabilityOptions, group: tables.Table) -> GeneralizabilityResult:
    scores = as_floats(group.values, slice(None))[:, 0]
    notes = rows_left_out(np.isnan(scores), "without a score")
    group, scores = group.only(~np.isnan(scores)), scores[~np.isnan(scores)]
    person, ids = group.labels["person"]
    if len(ids) < tables.FEWEST_PEOPLE or not np.ptp(scores):
        raise InputError(f"It takes {tables.FEWEST_PEOPLE} people or more, and scores that differ.")
    condition, labels = group.labels["facets"]
    by_facet = zip(*labels, strict=True) if len(plan.names) > 2 else [labels]
    codes = [person, *(pd.Series(each).factorize()[0][condition] for each in by_facet)]
    model = FacetModel(codes, plan.families, as_counts(group.people_design))
    return generalizability_of(model, scores, plan, options.method, options.settings, notes)


def _refuse_unclear(model: FacetModel, plan: Plan, effects: list[str]) -> None:
    """Nesting that was not declared, and effects that these data cannot tell apart."""
    names, factors = plan.names, range(len(plan.names))
    if alike := [names[at] for at in factors if np.ptp(model.codes[at]) == 0]:
        raise InputError(f"{alike[0]!r} has only one level.", WayOn("Leave it out of", facets=NO_VALUE))
    within = [{other for other in factors if model.lies_within(at, other)} for at in factors]
    if others := [names[at] for at in within[0] - PERSON]:
        raise InputError(
            f"Each person has only one level of {others[0]!r}, so it cannot be told from the person.",
            WayOn("Leave it out of", facets=NO_VALUE),
        )
    if within != plan.families and len(set(map(frozenset, within))) == len(within):
        parents = {names[at]: [names[each] for each in sorted(within[at] - {at})] for at in factors}
        at = next(at for at in factors if within[at] != plan.families[at])
        nested = {name: own if len(own) > 1 else own[0] for name, own in parents.items() if own}
        raise InputError(
            f"Each level of {names[at]!r} comes with only one of {listing(map(repr, parents[names[at]]))}.",
            WayOn("As it is nested, pass", nested=nested),
        )
    if len(tied := model.confounded()):
        raise InputError(
            f"In this design, the variances of {listing(effects[at] for at in tied)} cannot be told apart.",
            WayOn("Leave a facet that adds nothing to the others out of", facets=NO_VALUE),
        )


def generalizability_of(
    model: FacetModel, scores: np.ndarray, plan: Plan, method: str, settings: Settings, notes: list[Note]
) -> GeneralizabilityResult:
    effects, facets, n = model.effects, plan.names[1:], len(model.weights)
    names = [*(":".join(str(plan.names[at]) for at in sorted(each)) for each in effects[:-1]), "residual"]
    if not model.balanced:
        _refuse_unclear(model, plan, names)
    sizes = np.array([plan.sizes.get(at, each) for at, each in enumerate(model.sizes, 1)], float)
    fixed = [at for at in range(1, len(plan.names)) if at not in plan.random]
    if changed := [plan.names[at] for at in fixed if not np.isclose(sizes[at - 1], model.sizes[at - 1])]:
        raise InputError(
            f"{changed[0]!r} is fixed, and so keeps its size. Leave it out of {option('sizes')}."
        )
    decomposition, without = model.decompose(scores)
    (table, of_sums), fitted = decomposition, decomposition.fitted(model.weights)
    kept, parts = np.maximum(fitted, 0), _parts(effects, plan.random, sizes)

    def figures_of(variances: np.ndarray) -> np.ndarray:
        """Replicates are not cut off at 0, but shifted as the estimate was."""
        return _figures((variances + kept - fitted) @ parts)

    estimate, unequal = figures_of(fitted), []
    for at in plan.random if method == DEFAULT_METHOD else []:
        if plan.families[at] == {at} and (k := min(model.codes[at].max() + 1, _MOST_LEFT_OUT)) > 2:
            lacking = [without(at, model.codes[at] % k == part) for part in range(k)]
            unequal.append((k, _error_of_levels(lacking, figures_of, model.design, settings)))

    @np.errstate(all="ignore")
    def with_other_levels(level: float) -> Limits:
        changes = other_levels(fitted, effects, model.levels, level) @ parts[:, 2]
        true, relative, absolute = kept @ parts
        up, down = np.linalg.norm(changes.max(0).clip(0)), np.linalg.norm(changes.min(0).clip(None, 0))
        moved = [[true, relative, each] for each in (absolute + up, max(absolute - down, relative))]
        centre, strictness = _scaled(estimate), _scaled(_figures(np.array(moved)))
        squares = sum((special.stdtrit(k - 1, (1 + level) / 2) * se) ** 2 for k, se in unequal)
        arms = np.sqrt((strictness - centre) ** 2 + squares)
        arms[:, 2:] = arms[::-1, 2:].copy()  # an error falls as a coefficient rises
        z = centre + arms * [[-1], [1]]
        return Limits(*np.where(np.isnan(z), estimate, np.hstack([_Z.backward(z[:, :2]), np.exp(z[:, 2:])])))

    statistic = Statistic(
        names=["G", "Phi", "relative", "absolute"],
        features=Features(table.shape[1]),
        value=lambda sums: figures_of(of_sums(sums)),
        scale=[_Z, _Z, LOG, LOG],
        estimate=estimate,
        other_error=with_other_levels if method == DEFAULT_METHOD else None,
    )
    sample = Sample(table, design=model.design)
    found = infer(sample, statistic, DEFAULT_METHOD if method == "jackknife" else method, settings)
    figures = named_figures(found)
    errors = {name: figures.pop(name).within(0.0) for name in ("relative", "absolute")}
    cheapest = _cheapest(kept, effects, plan, sizes)
    return GeneralizabilityResult.of(
        found,
        figures={name: each.within(0.0, 1.0) for name, each in figures.items()},
        method=method,
        recommended="Phi",
        variance=dict(zip(names, fitted.tolist(), strict=True)),
        share=dict(zip(names, (kept / kept.sum()).tolist(), strict=True)),
        sem={name: each.value for name, each in errors.items()},
        sem_intervals={name: each.interval for name, each in errors.items()},
        sizes=dict(zip(facets, sizes.tolist(), strict=True)),
        d_study=_d_study(kept, effects, plan, sizes),
        target=plan.target,
        cheapest=cheapest and dict(zip(facets, cheapest, strict=True)),
        nested={name: own for at, name in enumerate(plan.names) if (own := plan.parents(at))},
        fixed=[plan.names[at] for at in fixed],
        n_scores=len(scores),
        balanced=model.balanced,
        n_people=n,
        notes=[
            *notes,
            *wild_score_notes(model.codes[0], model.condition, scores),
            *found.notes(1, "Phi"),
            *_notes(model, plan, [name for name, each in zip(names, fitted, strict=True) if each < 0]),
            *few_people_notes(n),
        ],
    )


def _parts(effects: list[Effect], random: Effect, sizes: np.ndarray) -> np.ndarray:
    """What each effect's variance counts in T, d and D (..., effects, 3), at these sizes (..., facets)."""
    holds = np.array([[at in each for at in range(1, sizes.shape[-1] + 1)] for each in effects])
    own, error = np.array([[each >= PERSON, bool(each & random)] for each in effects]).T
    return np.exp(-np.log(sizes) @ holds.T)[..., None] * np.column_stack([own & ~error, own & error, error])


@np.errstate(all="ignore")
def _figures(parts: np.ndarray) -> np.ndarray:
    """G, Phi and the two SEMs (..., 4), from T, d and D (..., 3)."""
    true, errors = parts[..., :1], parts[..., 1:]
    return np.concatenate([true_share(true, errors), np.sqrt(np.maximum(errors, 0))], axis=-1)


def _scaled(figures: np.ndarray) -> np.ndarray:
    return np.concatenate([_Z.forward(figures[..., :2]), LOG.forward(figures[..., 2:])], axis=-1)


def _error_of_levels(
    parts: list[Decomposition], figures_of: OfSums, design: Design | None, settings: Settings
) -> np.ndarray:
    """The standard errors (4,) from a jackknife of a facet's levels, less what the people's sampling adds.

    The `parts` each lack one level. G's error serves Phi too, whose strictness has its own; and so for SEMs.
    """
    k, (table, of_sums) = len(parts), Decomposition.joined(parts)

    def centred(sums: np.ndarray) -> np.ndarray:
        z = _scaled(figures_of(of_sums(sums).reshape(len(sums), k, -1)))[..., ::2]
        return (z - z.mean(1, keepdims=True)).reshape(len(sums), -1)

    features = Features(table.shape[1])
    statistic = Statistic(names=list(map(str, range(2 * k))), features=features, value=centred, scale=RAW)
    found = infer(Sample(table, design=design), statistic, "jackknife", settings)
    return np.sqrt(np.fmax((k - 1) / k * (found.values**2 - found.se**2).reshape(k, 2).sum(0), 0)).repeat(2)


def _d_study(variances: np.ndarray, effects: list[Effect], plan: Plan, sizes: np.ndarray) -> pd.DataFrame:
    tried = [
        np.unique([1, 2, size, *np.ceil(size * np.array(_MULTIPLES))]) if at in plan.random else [size]
        for at, size in enumerate(sizes, 1)
    ]
    grid = np.array(list(product(*tried)))
    figures = _figures(variances @ _parts(effects, plan.random, grid))
    names = ["G", "Phi", "relative_sem", "absolute_sem"]
    facets = [f"{name} levels" if name in names else name for name in plan.names[1:]]
    return pd.DataFrame(np.hstack([grid, figures]), columns=[*facets, *names])


@np.errstate(all="ignore")
def _cheapest(
    variances: np.ndarray, effects: list[Effect], plan: Plan, sizes: np.ndarray
) -> list[float] | None:
    """D is linear in the reciprocal of any one size. So the largest is solved for, and the rest are tried."""
    *others, solved = sorted((at - 1 for at in plan.random), key=sizes.__getitem__)
    most = min(int(_DESIGNS_TRIED ** (1 / max(len(others), 1))), _LARGEST_TRIED)
    grid = np.tile(sizes, (2, most ** len(others), 1))
    grid[..., others] = np.indices([most] * len(others)).reshape(len(others), grid.shape[1]).T + 1
    grid[..., solved] = [[1], [2]]
    (true, _), _, (at_one, at_two) = np.moveaxis(variances @ _parts(effects, plan.random, grid), -1, 0)
    slope = 2 * (at_one - at_two)
    room = true * (1 / plan.target - 1) - (at_one - slope)
    grid[0, :, solved] = np.where(room > 0, np.maximum(np.ceil(slope / room - 1e-9), 1), np.inf)
    best = np.lexsort([slope / grid[0, :, solved] - room, grid[0].prod(1)])[0]
    return grid[0, best].tolist() if room[best] > 0 else None


def _notes(model: FacetModel, plan: Plan, negative: list[str]) -> list[Note]:
    notes = []
    if negative:
        text = f"The variance of {listing(negative)} is below 0, as happens by chance. It counts as 0."
        notes.append(Note("negative-variance", text))
    crossed = (at for at in sorted(plan.random) if plan.families[at] == {at})
    if two := [plan.names[at] for at in crossed if model.codes[at].max() == 1]:
        text = (
            f"Two levels of {listing(two)} say little of how strict others would be, so Phi's interval is "
            "wide. They cannot show whether others would tell people apart as well, so G's may be too narrow."
        )
        notes.append(Note("two-levels", text))
    return notes
