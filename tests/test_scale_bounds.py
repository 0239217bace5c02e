"""The mu series, the greatest lower bound and its correction, and the quantiles of lambda4."""

import numpy as np
import pytest

import fastrel as fr
from fastrel._methods.scale.bounds import glb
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
