"""`fastrel.bootstrap`."""

import numpy as np
import pandas as pd
import pytest
from support import one_factor

import fastrel as fr

ANSWERS = pd.DataFrame(one_factor(200, 4, missing=0.05) + 10, columns=list("abcd"))


def alpha(m):
    return 4 / 3 * (1 - m.cov.trace(axis1=-2, axis2=-1) / m.cov.sum(axis=(-2, -1)))


@pytest.mark.parametrize("method", ["bca", "adjusted-jackknife"])
def test_own_alpha_equals_the_built_in_one(method):
    own = fr.bootstrap(ANSWERS, alpha, method=method, kind="reliability")
    built_in = fr.alpha(ANSWERS, method=method)
    for field in ("estimate", "se", "bias", "interval"):
        assert getattr(own, field) == pytest.approx(getattr(built_in, field))
    assert "alpha" in str(own)


def test_a_dict_gives_dicts():
    def figures(m):
        return {"mean of b": m.mean[..., m.items.index("b")], "cov": m.cov[..., 0, 1]}

    result = fr.bootstrap(ANSWERS, figures, n_resamples=500)
    assert result.estimate == pytest.approx(
        {"mean of b": ANSWERS["b"].mean(), "cov": ANSWERS.cov().iloc[0, 1]}
    )
    assert result.se["mean of b"] == pytest.approx(ANSWERS["b"].sem(), rel=0.1)
    assert result.resamples.shape == (500, 2)
    assert result.estimates["coefficient"].tolist() == ["mean of b", "cov"]
    assert "fr.bootstrap(data, " in fr.report(result)


def test_each_group_gets_its_own_figure():
    result = fr.bootstrap(ANSWERS.assign(arm=np.arange(200) % 2), alpha, by="arm", n_resamples=300)
    assert result[1].estimate == pytest.approx(fr.alpha(ANSWERS[1::2]).estimate)


@pytest.mark.parametrize(
    ("statistic", "message"),
    [
        (lambda m: m.cov.sum(), "one real number"),
        (lambda m: m.cov[..., 0], "one real number"),
        (lambda m: {}, "one real number"),
        (lambda m: m.cov[..., 0, 1] / m.cov.sum(), "each by itself"),
        ("alpha", "must be a function"),
    ],
)
def test_a_function_that_is_not_batched_is_refused(statistic, message):
    with pytest.raises(fr.InputError, match=message):
        fr.bootstrap(ANSWERS, statistic)
