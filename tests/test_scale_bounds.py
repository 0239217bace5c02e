"""The mu series, the greatest lower bound and its correction, and the quantiles of lambda4."""

import numpy as np
import pytest
from support import notes_text

import fastrel as fr
from fastrel._methods.scale.coefficients import glb
from fastrel._methods.scale.one_factor import omega_of_each


def samples(n_people, n_items, n_samples):
    model = fr.simulate.item_model("facets", n_items, responses="binary")
    return model.draw(np.random.default_rng(0), n_samples, n_people)


@pytest.mark.parametrize(("n_people", "n_items"), [(200, 10), (30, 20), (8, 12)])
def test_a_batch_has_the_glb_of_each_matrix_alone(n_people, n_items):
    covs = np.array([np.cov(each.T) for each in samples(n_people, n_items, 30)])
    covs[0, 1, 2] = np.nan
    assert glb(covs) == pytest.approx([glb(each[None])[0] for each in covs], abs=1e-4, nan_ok=True)


def test_a_batch_has_the_omega_of_each_sample_alone():
    rows = samples(60, 6, 4)
    expected = [fr.scale(each).coefficients["omega"] for each in rows]
    assert omega_of_each(np.array([np.cov(each.T) for each in rows])) == pytest.approx(expected, nan_ok=True)


def test_the_quantiles_of_lambda4_match_r(bfi):
    # Lambda4::quant.lambda4 of these keyed rows gives .853, .882 and .905, from its own random starts.
    options = {"where": {"education": 1, "gender": 1}, "missing": "listwise", "lambdas": True}
    flipped = ["A1", "C4", "C5", "E1", "E2", "O2", "O5", "N*"]
    found = fr.scale(bfi, items="A1:O5", reverse=flipped, **options)
    quantiles = [found.coefficients[f"lambda4_q{share}"] for share in ("05", "50", "95")]
    assert quantiles == pytest.approx([0.853, 0.882, 0.905], abs=0.004)
    assert "corrected greatest lower bound" in str(found)


def test_notes_on_the_lambdas_come_only_with_them():
    rows = samples(40, 12, 1)[0]
    assert "lambda6 is too high" in notes_text(fr.scale(rows, lambdas=True))
    assert "lambda6" not in notes_text(fr.scale(rows))


def test_the_corrected_glb_loses_the_bias():
    model = fr.simulate.item_model("facets", 10, responses="binary")  # its glb is its reliability
    found = [fr.scale(each, lambdas=True).coefficients for each in samples(200, 10, 25)]
    bias, left = (
        np.mean([each[name] for each in found]) - model.reliability for name in ("glb", "corrected_glb")
    )
    assert bias > 0.04 and abs(left) < 0.02
