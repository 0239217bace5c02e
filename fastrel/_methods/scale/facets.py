"""A scale whose items fall into known facets. Each item loads on its own facet's factor alone.

    stratified alpha = 1 - sum over facets of V_f (1 - alpha_f) / V
    C = L P L' + diag(psi), fitted by maximum likelihood;  a = L'1, each facet's summed loadings
    omega total      = a'Pa / (a'Pa + sum of psi)      with the factors' correlations P free
    second-order omega hierarchical = (a'g)^2 / (a'Pa + sum of psi)   refitted with P_fh = g_f g_h

That last one is right only if an item's general and specific loadings are in proportion within each facet.
`GeneralFactor` gives omega hierarchical without assuming so.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.arrays import Array, solve_positive
from fastrel._inference.alpha import NO_VARIANCE
from fastrel._messages import InputError, Note, listing, option
from fastrel._methods.scale.coefficients import Coefficients, Matrices
from fastrel._methods.scale.fitting import (
    LEAST_ERROR,
    Fit,
    Implied,
    LeastSquares,
    Model,
    heywood_notes,
    principal_loadings,
)
from fastrel._methods.scale.inference import Family, Figure
from fastrel._methods.scale.items import Items
from fastrel._table.parts import facet_of_each

_SIGNIFICANT, _NOTABLE_RESIDUAL = 0.025, 0.02


class GeneralFactor:
    """The items' general loadings g, from the correlations between facets alone: R_jk = g_j g_k.

        omega hierarchical = (sum of g times the item's SD)^2 / V

    `member` (J, F) has a 1 where an item is in a facet. It takes three facets to identify g.
    """

    def __init__(self, member: np.ndarray, correlations: np.ndarray) -> None:
        self._member, self._pairs = member, 1 - member @ member.T
        between = correlations * self._pairs
        self._fit = LeastSquares(self._pairs).fit(between, principal_loadings(between))

    def coefficients(self, matrices: Matrices) -> Coefficients:
        """Also each item's mean residual correlation with each other facet: 'residual 0 1' and so on."""
        (cov, correlations, sd), member = matrices, self._member
        between = correlations * self._pairs
        loadings = self._fit.refit(between) if self._fit else np.nan * sd
        residuals = (between @ member - loadings[..., None] * (loadings @ member)[:, None]) / member.sum(0)
        return {"omega_hierarchical": np.vecdot(loadings, sd) ** 2 / cov.sum((-2, -1))} | {
            f"residual {item} {facet}": residuals[:, item, facet] for item, facet in np.argwhere(member == 0)
        }

    def cross_loadings(self, items: Items, found: Mapping[str, Figure]) -> list[Note]:
        """They pass for general variance, but leave residuals beyond their standard errors."""
        names, n_people = items.names, items.effective_size
        (n_items, n_facets), cells = self._member.shape, np.argwhere(self._member == 0)
        residuals, se = np.array([found[f"residual {item} {facet}"][:2] for item, facet in cells]).T
        z = np.nan_to_num(residuals / np.maximum(se, 1e-9))
        df = len(cells) - n_items - n_facets * (n_facets - 1) // 2
        crossed = dict.fromkeys(names[item] for item in cells[(z > 2) & (residuals > _NOTABLE_RESIDUAL), 0])
        if not (crossed and special.fdtrc(df, n_people - 1, np.mean(z**2)) < _SIGNIFICANT):
            return []
        text = (
            f"Omega hierarchical is in doubt: a general factor does not explain how {listing(crossed, 6)} "
            f"correlate{'s' * (len(crossed) == 1)} with the items of other facets. Such cross-loadings "
            "usually make it too high."
        )
        return [Note("cross-loadings", text, serious=True)]


class _Solution(NamedTuple):
    """Of the standardized items."""

    loadings: np.ndarray  # (..., J)
    errors: np.ndarray  # (..., J)
    between: np.ndarray  # (..., F, F): the factors' correlations
    general: np.ndarray  # (..., F): their loadings on a second-order factor, if the model has one


class Facets:
    """One sample's fits."""

    def __init__(self, items: Items) -> None:
        facets, correlations, sd = items.facets, items.correlations, items.sd
        self.labels, self.member = list(facets), _membership(facets, items.names)
        self._correlated, self._second_order = _FacetModel(self.member), _FacetModel(self.member, True)
        self._fit = self._correlated.fit(correlations, self._correlated.start(correlations, sd))
        self._hierarchy = self._general_factor = None
        self.families: list[Family] = [self._of_sums, self._omegas]
        if len(facets) > 2:
            self._hierarchy = self._second_order.fit(correlations, self._second_order.start(correlations, sd))
            self._general_factor = GeneralFactor(self.member, correlations)
            self.families += [self._general_factor.coefficients, self._second_order_omega]
        self.loadings, self._errors, self._between, _ = self._solution(self._correlated, self._fit)
        self.general = self._solution(self._second_order, self._hierarchy).general
        self.is_proper = not np.any(self._errors < 0)

    def _of_sums(self, matrices: Matrices) -> Coefficients:
        """Stratified alpha, and each facet's alpha and Haberman's (2008) figures: 'alpha 0' and so on.

        A PRMSE is the share of a facet's true variance that its own sum predicts (alpha), the total, or both.
        """
        (cov, _, sd), member, sizes = matrices, self.member, self.member.sum(0)
        with_items, total = cov @ member, cov.sum((-2, -1))[:, None]
        variances, with_total = np.einsum("bjf,jf->bf", with_items, member), with_items.sum(1)
        error = (sizes * (sd**2 @ member) - variances) / (sizes - 1)  # V_f (1 - alpha_f)
        alphas = 1 - error / np.where(variances > NO_VARIANCE * abs(error), variances, np.nan)
        true = np.where(alphas > 0, variances - error, np.nan)
        by_total = (with_total - error) ** 2 / (true * total)
        # The total adds only its part that the facet's own sum does not predict.
        beyond = (with_total - error - alphas * with_total) ** 2 / (total - with_total**2 / variances)
        own = {
            "alpha": alphas,
            "prmse_total": by_total,
            "prmse_both": alphas + beyond / true,
            "added_value": alphas - by_total,
        }
        return {"stratified_alpha": 1 - error.sum(-1) / total[:, 0]} | _by_facet(own)

    def _omegas(self, matrices: Matrices) -> Coefficients:
        summed, unique, total, _ = self._variances(self._correlated, self._fit, matrices)
        of_facets = _by_facet({"omega": summed**2 / (summed**2 + unique)})
        return {"omega_total": 1 - unique.sum(-1) / total} | of_facets

    def _second_order_omega(self, matrices: Matrices) -> Coefficients:
        summed, _, total, general = self._variances(self._second_order, self._hierarchy, matrices)
        return {"second_order_omega_hierarchical": np.vecdot(summed, general) ** 2 / total}

    def _variances(self, model: "_FacetModel", fit: Fit | None, matrices: Matrices) -> tuple[np.ndarray, ...]:
        """Each facet's summed loadings and error variances, the total's variance, and any loadings g."""
        loadings, errors, between, general = self._solution(model, fit, matrices.correlations)
        summed, unique = loadings * matrices.sd @ self.member, errors * matrices.sd**2 @ self.member
        common = np.einsum("...f,...fh,...h->...", summed, between, summed)
        return summed, unique, common + unique.sum(-1), general

    def tables(self, items: Items, table: pd.DataFrame, found: dict[str, Figure]) -> dict[str, Any]:
        """The result's table of facets, and its `table` of items with each one's facet."""
        cov, means, weights = items.cov, items.means, items.weights
        member, index = self.member, pd.Index(self.labels, name="facet", tupleize_cols=False)
        columns = {
            "n_items": member.sum(0).astype(int),
            "weight": np.max(weights * member.T, axis=1),
            "mean": means @ member,
            "sd": np.sqrt(np.maximum(np.sum(cov @ member * member, axis=0), 0)),
        }
        for name in ("alpha", "omega", "prmse_total", "prmse_both", "added_value"):
            own = [found[f"{name} {at}"] for at in range(len(self.labels))]
            columns[name] = np.array([each.value for each in own])
            columns[f"{name}_low"], columns[f"{name}_high"] = np.array([each.interval for each in own]).T
        if len(self.labels) > 2:
            columns["general_loading"] = self.general
        labels = [self.labels[at] for at in member.argmax(1)]
        prmse = np.column_stack([columns[name] for name in ("alpha", "prmse_total", "prmse_both")])
        return {
            "prmse": pd.DataFrame(prmse, index, ["subscore", "total", "both"]).to_dict("index"),
            "facets": pd.DataFrame(columns, index),
            "items": table.assign(facet=labels, facet_loading=self.loadings),
        }

    def implied(self) -> dict[str, Implied]:
        models = {"correlated facets": (self._correlated, self._fit)}
        if len(self.labels) > 3:  # with three, the models coincide
            models["a second-order factor"] = self._second_order, self._hierarchy
        found = {}
        for name, (model, fit) in models.items():
            loadings, errors, between, _ = self._solution(model, fit)
            pattern = loadings[:, None] * self.member
            found[name] = Implied(pattern @ between @ pattern.T + np.diag(errors), errors, model.n_structural)
        return found

    def reviewed(self, items: Items, found: dict[str, Figure]) -> tuple[dict[str, Figure], list[Note]]:
        """The figures that were `found`, and the notes on them."""
        general = self._general_factor
        notes = general.cross_loadings(items, found) if general else []
        if self._fit is None:
            text = "Omega total is undefined: the facets' model has no best fit to these items."
            return found, [*notes, Note("no-fit", text)]
        notes += heywood_notes("The facets' model", "omega total", items.names, self._errors < 0)
        if np.linalg.eigvalsh(self._between)[0] < 0:
            text = "The facets' fitted correlations are impossible, so some facets cannot be told apart."
            notes.append(Note("improper-facets", text))
        if over := [label for label, each in zip(self.labels, self.general, strict=True) if abs(each) > 1]:
            text = (
                f"The loading of {listing(over)} on the second-order factor is over 1, so omega hierarchical "
                "may be too high."
            )
            notes.append(Note("improper-general-factor", text))
        return found, notes

    @staticmethod
    def _solution(model: "_FacetModel", fit: Fit | None, matrices: np.ndarray | None = None) -> _Solution:
        """The sample's, or refitted to each of these correlation matrices. NaN without a fit."""
        if fit is None:
            return model.unpacked(np.full(2 * len(model.member) + model.n_structural, np.nan))
        return model.unpacked(fit.parameters if matrices is None else fit.refit(matrices))


def _by_facet(figures: Coefficients) -> Coefficients:
    return {f"{name} {at}": own for name, each in figures.items() for at, own in enumerate(each.T)}


def _membership(facets: Mapping[Any, list[Hashable]], names: Sequence[Hashable]) -> np.ndarray:
    """(J, F): 1 where an item is in a facet."""
    if len(facets) < 2:
        raise InputError(f"A scale needs at least two {option('facets')}, or none.")
    if small := [label for label, own in facets.items() if len(own) < 2]:
        raise InputError(f"Each of the {option('facets')} needs at least two items, unlike {listing(small)}.")
    return np.eye(len(facets))[facet_of_each(names, facets)]


@dataclass(frozen=True, eq=False)
class _FacetModel(Model):
    """The parameters are the loadings, the error variances, and then P's upper triangle or g."""

    member: np.ndarray
    second_order: bool = False

    @property
    def n_structural(self) -> int:
        n_facets = self.member.shape[1]
        return n_facets if self.second_order else n_facets * (n_facets - 1) // 2

    def bounds(self, n_items: int) -> tuple[Array, Array]:
        sizes = [n_items, n_items, self.n_structural]
        return np.repeat([-np.inf, LEAST_ERROR, -1], sizes), np.repeat([np.inf, np.inf, 1], sizes)

    def start(self, correlations: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """(1, P): each facet's first principal component, and the components' correlations."""
        pattern = np.zeros_like(self.member)
        for facet, own in enumerate(self.member.T > 0):
            loadings = principal_loadings(correlations[np.ix_(own, own)])[0]
            pattern[own, facet] = -loadings if loadings @ sd[own] < 0 else loadings
        between = pattern.T @ correlations @ pattern
        between /= np.sqrt(np.outer(between.diagonal(), between.diagonal()))
        structural = between[np.triu_indices(len(between), 1)]
        if self.second_order:
            general = principal_loadings(between)[0]
            structural = -general if general.sum() < 0 else general
        return np.concatenate([pattern.sum(1), 1 - pattern.sum(1) ** 2, structural])[None]

    def unpacked(self, parameters: np.ndarray) -> _Solution:
        n_items, n_facets = self.member.shape
        loadings, errors, structural = np.split(parameters, [n_items, 2 * n_items], axis=-1)
        between = np.ones((*parameters.shape[:-1], n_facets, n_facets))
        first, second = np.triu_indices(n_facets, 1)
        pairs = structural[..., first] * structural[..., second] if self.second_order else structural
        between[..., first, second] = between[..., second, first] = pairs
        return _Solution(loadings, errors, between, structural)

    def misfit(self, matrices: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log|G| + tr(C inv(G)), without any J x J inverse.

        Bartlett's factor scores weigh the items by B = (L / psi) / d, with d = diag(L'L / psi). Their
        covariances are T = B'CB in the data, and S = P + diag(1 / d) by the model. By Woodbury's identity,
        inv(G) = diag(1 / psi) - B N B' with N = diag(d) - inv(S).
        """
        (loadings, errors, between, general), member = self.unpacked(parameters), self.member
        facet, identity, precision = member.argmax(1), np.eye(member.shape[1]), 1 / errors
        d = loadings**2 * precision @ member
        b = loadings * precision / d[..., facet]
        cb = matrices @ (b[..., None] * member)
        t = member.T @ (b[..., None] * cb)
        s = between + identity / d[..., None]
        stacked = s.reshape(-1, *identity.shape)
        inverse = solve_positive(stacked, np.broadcast_to(identity, stacked.shape)).reshape(s.shape)
        inverse = np.ascontiguousarray(inverse)
        n = identity * d[..., None] - inverse
        nt, variances = n @ t, np.diagonal(matrices, axis1=-2, axis2=-1) * precision
        log_determinant = np.log(abs(errors)).sum(-1) + np.log(abs(d)).sum(-1) + np.linalg.slogdet(s)[1]
        value = log_determinant + variances.sum(-1) - nt.trace(0, -2, -1)
        proper = np.all((errors < 0) @ member == (d < 0), axis=-1)

        def own_facets(by_facet: np.ndarray) -> np.ndarray:
            """Each item's row of CB, over psi, times its facet's column of an F x F matrix."""
            return (cb @ by_facet)[..., np.arange(len(facet)), facet] * precision

        def diagonal(of_facets: np.ndarray) -> np.ndarray:
            return of_facets[..., facet, facet]

        weighted = inverse @ between
        by_loadings = 2 * (b * diagonal(weighted + nt @ weighted) - own_facets(weighted))
        by_errors = precision * (1 - variances) + b * (2 * own_facets(n) - b * diagonal(n + nt @ n))
        by_between = 2 * (inverse - inverse @ t @ inverse) * (1 - identity)
        if self.second_order:
            by_structure = np.vecdot(by_between, general[..., None, :])
        else:
            by_structure = by_between[..., *np.triu_indices(len(identity), 1)]
        gradient = np.concatenate([by_loadings, by_errors, by_structure], axis=-1)
        return np.where(proper & np.isfinite(value), value, np.inf), gradient
