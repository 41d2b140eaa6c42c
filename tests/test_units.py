"""The units of columns: flags, ties, outliers and constants."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from ct_plugins import CTSpec, NumpyCT
from torchgan_ct import CTLoss

from . import test_debiasing
from .test_agreement import check_against_oracle, to_float32


def sample_table(rng, *shape):
    """Columns with sentinels, with 90% zeros, of flags, of integers with sentinels, and normal."""
    is_missing = rng.random((2, *shape)) < 0.04
    columns = [
        np.where(is_missing[0], -9999, rng.normal(2, 0.5, shape)),
        rng.exponential(size=shape) * (rng.random(shape) < 0.1),
        rng.random(shape) < 0.05,
        np.where(is_missing[1], 999, rng.integers(5, size=shape)),
        rng.normal(size=shape),
    ]
    return np.stack(columns, -1)


@pytest.mark.parametrize("has_weights", [False, True])
def test_irregular_columns_equal_the_oracle(framework, rng, has_weights):
    real, fake = to_float32(rng.normal(size=(2, 12, 4)))
    real[3, 0], real[:, 1], real[:11, 2] = -500, 3, 0  # an outlier, a constant and a flag
    fake[:, 1:3] = [3, 0] + 0.01 * fake[:, 1:3]
    p = np.arange(12.0) if has_weights else None
    check_against_oracle(framework, rng, CTSpec(), real, fake, p=p)


@pytest.mark.parametrize("row_count", [8, 200])
def test_no_column_depends_on_its_unit(rng, row_count):
    (real, fake), units = sample_table(rng, 2, row_count), np.array([1e4, 1e-3, 1e-5, 50, 1])
    assert_allclose(NumpyCT()(real * units, fake * units), NumpyCT()(real, fake), 1e-6)


@pytest.mark.parametrize(("n", "m"), [(8, 8), (32, 32), (12, 20)])
def test_irregular_columns_in_any_unit_are_debiased(monkeypatch, n, m):
    def sample(rng, *shape):
        return 1e-3 * sample_table(rng, *shape)

    case = test_debiasing.create_plain_case(n, m, sample)
    monkeypatch.setitem(test_debiasing.CASES, "table", lambda rng, _: case(rng, 1500))
    assert test_debiasing.compute_max_z_score("table") < test_debiasing.LIMIT


@pytest.mark.parametrize("is_condition", [False, True])
def test_sentinels_do_not_silence_their_column(is_condition):
    """The fakes have the right marginals, but lack the dependence between both columns."""
    x, fake = torch.randn(2, 400, 1, generator=torch.Generator().manual_seed(0))
    with_sentinels = torch.cat([torch.full((8, 1), -9999.0), x[8:]])

    def compute_gradient(column):
        slope = torch.zeros((), requires_grad=True)
        if is_condition:
            loss = CTLoss()(x, fake + slope * x, real_condition=column, fake_condition=column)
        else:
            loss = CTLoss()(torch.cat([column, x], 1), torch.cat([column, fake + slope * x], 1))
        return torch.autograd.grad(loss, slope)[0]

    assert compute_gradient(with_sentinels) < 0.5 * compute_gradient(x) < 0


def test_a_column_that_is_constant_in_both_sets_has_no_gradient():
    real, fake = torch.randn(2, 30, 3)
    real[:, 0] = fake[:, 0] = 0.1
    CTLoss()(real, fake.requires_grad_()).backward()
    assert fake.grad[:, 0].abs().max() < 1e-6 * fake.grad.abs().max()
