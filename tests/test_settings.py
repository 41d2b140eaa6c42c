"""Every setting takes effect, or is reported."""

import numpy as np
import pytest
import torch
import torchvision
from numpy.testing import assert_allclose
from torch import nn
from torch.testing import assert_close

from ct_plugins import CTSpec, GameSpec
from ct_plugins.objective import objective
from torchgan_ct import CosineCritic, CTGame, CTLoss, PairNavigator, ScaledNavigator


def create_critic(output_count=1):
    return nn.Sequential(nn.Conv1d(2, 3, 3), nn.Tanh(), nn.Conv1d(3, output_count, 3))


@pytest.mark.parametrize("is_encoder", [False, True])
@pytest.mark.parametrize("sharpness", [(500,), (16, 128)])
def test_the_navigators_sharpness_applies_to_every_term(sharpness, is_encoder):
    net = create_critic(4).requires_grad_(False) if is_encoder else create_critic()
    real, fake = torch.randn(2, 8, 2, 12)
    equivalent = GameSpec(sharpness=[k / 4 if is_encoder else k for k in sharpness])
    default, actual, expected = (
        CTGame(net, **settings).generator_loss(real, fake)
        for settings in ({}, {"navigator": ScaledNavigator(sharpness)}, {"game": equivalent})
    )
    assert actual == expected != default


def test_an_explicit_default_sharpness_survives_saving():
    for sharpness in (None, (16, 128)):
        spec = CTSpec(sharpness=sharpness)
        assert CTSpec.from_json(spec.to_json()).sharpness == sharpness
    assert CTSpec.from_dict(spec.to_dict() | {"version": 3}).sharpness is None


@pytest.mark.parametrize(
    ("settings", "shape", "name"),
    [
        ({"game": GameSpec(pixels=5)}, (2, 12), "GameSpec.pixels"),
        ({"game": GameSpec(margin=2, adversarial=True)}, (2, 12), "GameSpec.margin"),
        ({"game": GameSpec(features=False), "cost": "cosine"}, (2, 12), "cost"),
        ({"game": GameSpec(sharpness=2), "navigator": ScaledNavigator(5)}, (2, 12), "sharpness"),
        ({"game": GameSpec(noise=0.5)}, (24,), "GameSpec.noise"),
    ],
)
def test_a_setting_that_no_term_reads_is_reported(settings, shape, name):
    game = CTGame(
        nn.Sequential(nn.Flatten(), nn.Linear(24, 5), nn.Tanh(), nn.Linear(5, 1)), **settings
    )
    with pytest.warns(UserWarning, match=f"{name}: no term"):
        game(*torch.randn(2, 8, *shape))
    assert name in game.describe().split("unused settings:")[1]


def test_settings_beside_a_loss_object_are_rejected(framework):
    def create(**settings):
        loss = framework.package.CTLoss()
        if framework.package.__name__ == "keras_ct":
            return framework.package.CTLayer(loss, **settings)
        return CTGame(create_critic(), loss, **settings)

    with pytest.raises(ValueError, match=r"\['cost'\] cannot be combined"):
        create(cost="cosine")
    with pytest.raises(TypeError, match="typo"):
        create(typo=1)


def test_other_conflicting_settings_are_rejected():
    with pytest.raises(ValueError, match="no batch_dims= or critic="):
        CTGame(None, CTLoss(critic=create_critic()))
    with pytest.raises(ValueError, match="hidden="):
        PairNavigator(nn.Linear(2, 1), hidden=(3,))


def test_a_loss_with_an_encoder_compares_feature_sets():
    encoder, (real, fake) = create_critic(4).requires_grad_(False), torch.randn(2, 8, 2, 12)
    ct = CTLoss(critic=encoder)
    without_heads = CTGame(encoder, game=GameSpec(score=0))
    assert ct(real, fake) == without_heads(real, fake) != ct.terms(real, fake).value


@pytest.mark.parametrize("name", ["labels", "condition"])
def test_a_copy_of_the_metadata_takes_the_closed_form(framework, rng, monkeypatch, name):
    calls, kernel = [], objective.compute_closed_form
    monkeypatch.setattr(objective, "compute_closed_form", lambda *x: calls.append(1) or kernel(*x))
    ct = framework.package.CTLoss()
    real, fake = rng.normal(size=(2, 8, 3))
    values = np.arange(8) % 3

    def compute_loss(fake, fake_values):
        return ct.terms(real, fake, **{f"real_{name}": values, f"fake_{name}": fake_values}).value

    same, copy = (
        framework.to_numpy(compute_loss(framework.to_tensor(fake), x))
        for x in (values, values.copy())
    )
    assert len(calls) == 2 and same == copy


@pytest.mark.keras
@pytest.mark.parametrize("tiled", [False, True])
def test_the_dispatch_on_labels_is_compiled(request, rng, tiled):
    from ct_plugins import NumpyCT

    from .frameworks import KerasFramework

    if tiled:
        request.getfixturevalue("small_tiles")
    framework = KerasFramework()
    (real, fake), labels = rng.normal(size=(2, 18, 2)), np.arange(18) % 3
    ct, other = framework.package.CTLoss(), np.roll(labels, 1)
    value, _ = framework.differentiate(
        lambda x, a, b: sum(
            ct.terms(real, x, None, None, labels, y).value + 0 * y[0] for y in (a, b)
        ),
        *map(framework.to_tensor, (fake, labels, other)),
        compiled=framework.compiles_by_default,
    )
    assert_allclose(
        value, sum(NumpyCT()(real, fake, None, None, labels, y) for y in (labels, other)), atol=1e-5
    )


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("settings", [{}, {"navigator": "metric"}, {"debias": False}])
def test_torch_func_transforms_equal_reverse_mode(request, settings, tiled):
    if tiled:
        request.getfixturevalue("small_tiles")
    ct = CTLoss(**settings)
    real = torch.randn(18, 2)
    fakes = torch.randn(2, 18, 2, requires_grad=True)

    def compute_loss(fake):
        return ct(real, fake)

    values = torch.stack([compute_loss(fake) for fake in fakes])
    (expected,), fakes = torch.autograd.grad(values.sum(), fakes), fakes.detach()
    direction = torch.randn(18, 2)
    tangent = torch.func.jvp(compute_loss, (fakes[0],), (direction,))[1]
    # torch gives a float64 tangent to any product of a Python float and a scalar tensor.
    assert_close(tangent.float(), (expected[0] * direction).sum())
    assert_close(torch.func.jacfwd(compute_loss)(fakes[0]).float(), expected[0])
    assert_close(torch.func.grad(compute_loss)(fakes[0]), expected[0])
    assert_close(
        torch.func.vmap(torch.func.grad_and_value(compute_loss))(fakes), (expected, values)
    )


def test_the_hessian_of_the_closed_form_under_torch_func():
    ct = CTLoss(cost="euclidean", navigator=ScaledNavigator(0))
    real, fake = torch.randn(2, 5, 2, dtype=torch.float64)
    expected = torch.autograd.functional.hessian(lambda x: ct(real, x), fake)
    assert_close(torch.func.hessian(lambda x: ct(real, x))(fake), expected)


@pytest.mark.parametrize("name", ["resnet18", "alexnet"])
def test_an_untrained_library_model_is_not_frozen_silently(name):
    net = torchvision.models.get_model(name, num_classes=2)
    with pytest.raises(ValueError, match=r"initial values.*frozen=False"):
        CTGame(net)
    assert all(p.requires_grad for p in net.parameters()) and net.training
    assert CTGame(CosineCritic(net, frozen=False)).learns
    assert not CTGame(CosineCritic(net, frozen=True)).learns


@pytest.mark.keras
def test_an_untrained_keras_application_is_not_frozen_silently():
    import keras

    from keras_ct import CTModel

    net = keras.Sequential(
        [
            keras.Input((4, 4, 3)),
            keras.layers.Conv2D(2, 3, activation="relu"),
            keras.layers.Flatten(),
        ],
        name="vgg16",
    )
    gan = CTModel(keras.Sequential([keras.Input((4, 4, 2)), keras.layers.Dense(3)]), net)
    gan.compile()
    with pytest.raises(ValueError, match="initial values"):
        gan.fit(np.zeros((4, 4, 4, 3)))
