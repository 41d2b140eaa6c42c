"""CT losses in the stock TorchGAN trainers."""

import copy
import pickle
from pathlib import Path

import pytest
import timm
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, TensorDataset
from torchgan import losses, models
from torchgan.trainer import BaseTrainer, ParallelTrainer, Trainer

from ct_plugins.datasets import ring
from torchgan_ct import (
    CosineCritic,
    CTDiscriminatorLoss,
    CTGeneratorLoss,
    MetricNavigator,
    MMDDiscriminatorLoss,
    SampleQuality,
)
from torchgan_ct.torchgan.networks import apply_gradient_step

from ..frameworks import run_python
from ..sgd_reference import train_with_plain_loop, train_with_torchgan
from . import nets
from .nets import (
    IMAGES,
    LABELS,
    create_ct_losses,
    create_entry,
    create_loader,
    create_stock_models,
    create_trainer,
    train,
)


def create_minimax_losses():
    return [losses.MinimaxGeneratorLoss(), losses.MinimaxDiscriminatorLoss()]


@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("critic_first", [False, True])
def test_either_loss_order_equals_the_plain_loop(critic_first, paper):
    actual, spec, navigator = train_with_torchgan({"paper": paper}, critic_first=critic_first)
    for name, expected in train_with_plain_loop(spec, navigator).items():
        assert_allclose(actual[name], expected, atol=1e-6)


def test_the_gradient_log_is_torchgans():
    logs = []
    for stock_log in (False, True):
        t = create_trainer(losses=[*create_minimax_losses(), CTGeneratorLoss(weight=0.5)], epochs=1)
        viz = t.logger.get_grad_viz()
        if stock_log:
            t._log_gradients = lambda loss, t=t, viz=viz: viz.update_grads(
                name := "generator" if isinstance(loss, losses.GeneratorLoss) else "discriminator",
                getattr(t, name),
            )
        train(t)
        logs.append([viz.logs[name][0] for name in t.model_names])
    assert min(logs[0]) > 0
    assert_allclose(*logs, rtol=1e-4)


def test_a_step_gives_each_weight_a_gradient_of_its_own_in_its_layout():
    weights = [nn.Parameter(torch.zeros(2, 3)) for _ in range(3)]
    shared = torch.arange(6.0).view(2, 3)
    gradients = [shared, shared, shared.T.contiguous().T]
    expected = -0.1 * 1.5 * shared
    optimizer = torch.optim.SGD(weights, 0.1, 0.5, nesterov=True, foreach=True)  # works in place
    apply_gradient_step(optimizer, list(zip(weights, gradients, strict=True)))
    for weight in weights:
        assert weight.grad.is_contiguous()
        assert_allclose(weight.detach(), expected, rtol=1e-6)


MODES = {
    "cooperative": create_ct_losses,
    "learned navigator": lambda: create_ct_losses(navigator="metric"),
    "published": lambda: [CTGeneratorLoss.paper(), CTDiscriminatorLoss.paper()],
    "mmd": lambda: [CTGeneratorLoss(), MMDDiscriminatorLoss()],
    "minimax": lambda: [CTGeneratorLoss(), losses.MinimaxDiscriminatorLoss()],
    "least squares": lambda: [losses.LeastSquaresDiscriminatorLoss(), CTGeneratorLoss()],
    "wasserstein": lambda: [
        CTGeneratorLoss(),
        losses.WassersteinDiscriminatorLoss(),
        losses.WassersteinGradientPenalty(),
    ],
    "extra term": lambda: [*create_minimax_losses(), CTGeneratorLoss(weight=0.5)],
}


@pytest.mark.parametrize("mode", MODES)
def test_modes_train_for_several_epochs(mode, capsys):
    t = create_trainer(losses=MODES[mode]())
    moved = train(t)
    assert "model.0.0.weight" in moved["generator"] & moved["discriminator"]
    assert ("disc.0.weight" in moved["discriminator"]) == (mode not in ("published", "mmd"))
    loss = t.losses["CTGeneratorLoss"]
    steps = {state["step"].item() for state in loss.optimizer_navigator.state.values()}
    assert steps == ({6} if mode in ("published", "learned navigator") else set())
    assert sorted(path.name for path in Path("images").iterdir()) == [
        f"epoch{n}_generator.png" for n in (1, 2)
    ]
    assert ("gap" in loss.history) == (mode in ("cooperative", "learned navigator"))
    assert f"backward cost : {loss.history['backward'][1]}" in capsys.readouterr().out


def test_a_trainer_without_ct_is_not_patched():
    create_trainer()
    plain = create_trainer(losses=create_minimax_losses())
    assert type(plain) is Trainer and plain.save_model.__func__ is BaseTrainer.save_model
    with pytest.raises(TypeError, match="range"):  # TorchGAN's own crash
        plain(create_loader())


def test_a_users_trainer_keeps_its_overrides():
    class Own(Trainer):
        def save_model(self, epoch, save_items=None):
            self.saved = epoch
            super().save_model(epoch, save_items)

    t = create_trainer(kind=Own)
    t(create_loader())
    assert t.saved == 1 and "ct_plugins" in torch.load("model/gan1.model", weights_only=True)


@pytest.mark.parametrize(
    ("networks", "extra"),
    [
        (create_stock_models("ConditionalGAN", num_classes=3), list),
        (
            create_stock_models("ACGAN", num_classes=3),
            lambda: [
                losses.AuxiliaryClassifierGeneratorLoss(),
                losses.AuxiliaryClassifierDiscriminatorLoss(),
            ],
        ),
        (create_stock_models("InfoGAN", dim_dis=3, dim_cont=2), list),
        (create_stock_models("AutoEncoding"), list),
        (create_stock_models() | {"discriminator": create_entry(nets.Spectral)}, list),
    ],
    ids=["conditional", "acgan", "infogan", "autoencoding", "spectral"],
)
def test_model_families(networks, extra):
    t = create_trainer(networks, create_ct_losses() + extra())
    moved = train(t)
    assert len(moved["generator"]) > len(t.generator.state_dict()) / 2
    assert any("weight" in name or "w_bar" in name for name in moved["discriminator"])
    heads = {
        name.split(".")[0] for name in moved["discriminator"] if "weight" in name or "w_bar" in name
    }
    assert bool(heads & {"disc", "head"}) != ("encoder" in heads)  # only a score joins the game
    assert not heads & {"decoder", "dist_conv"}
    assert Path("images/epoch2_generator.png").exists()


def test_infogan_with_its_penalty():
    codes = {"dis_code": torch.eye(3)[LABELS[:10]], "cont_code": torch.randn(10, 2)}
    loss_list = [*create_ct_losses(), losses.MutualInformationPenalty()]
    t = create_trainer(
        create_stock_models("InfoGAN", dim_dis=3, dim_cont=2), loss_list, ncritic=-2, **codes
    )
    assert "cont_mean.weight" in train(t, create_loader(batch_size=10))["discriminator"]
    assert [len(log) for log in t.logger.get_loss_viz().logs.values()] == [4, 2, 2]


class PerClass(models.Generator):
    """Adds noise of one learned spread to a learned mean for each class."""

    def __init__(self):
        super().__init__(2, "required")
        self.means, self.spread = torch.nn.Embedding(60, 2), nn.Parameter(torch.tensor(0.2))

    def forward(self, z, labels=LABELS[0]):
        return self.means(labels) + self.spread * z


@pytest.mark.seeded
def test_singleton_classes_keep_their_variance(seed):
    # At a constant rate, Adam's noise would dominate the largest error of the 120 means.
    decay = {"name": torch.optim.lr_scheduler.StepLR, "args": {"step_size": 1, "gamma": 0.2}}
    adam = {"name": torch.optim.Adam, "args": {"lr": 0.05}, "scheduler": decay}
    t = create_trainer({"generator": create_entry(PerClass, adam)}, [CTGeneratorLoss()], seed=seed)
    means, batches = torch.randn(60, 2), torch.arange(60).split(20) * 70  # never shuffled
    t.train([(means[labels] + 0.5 * torch.randn(20, 2), labels) for labels in batches])
    assert 0.4 < t.generator.spread < 0.6
    assert (t.generator.means.weight - means).abs().max() < 0.6


@pytest.mark.parametrize(
    ("mode", "shown"),
    [("published", {0}), ("mmd", {0}), ("cooperative", {0, 1, 2}), ("minimax", {0, 1, 2})],
)
def test_only_a_critic_that_learns_from_its_score_sees_the_labels(mode, shown):
    t = create_trainer(create_stock_models("ConditionalGAN", num_classes=3), MODES[mode]())
    seen = set()
    t.discriminator.register_forward_pre_hook(lambda _, inputs: seen.update(inputs[1].tolist()))
    t.losses["CTGeneratorLoss"].train_ops(IMAGES, LABELS)
    assert seen == shown


def test_missing_labels():
    with pytest.raises(ValueError, match="need labels"):
        create_trainer(create_stock_models("ConditionalGAN", num_classes=3)).train([IMAGES])
    t = create_trainer(
        create_stock_models("ACGAN", num_classes=3)
    )  # its labels are generated, so it can do without
    t.train([IMAGES])
    assert len(t.losses["CTGeneratorLoss"].history["forward"]) == 2


@pytest.mark.parametrize("shape", [(2,), (7, 3), (5, 4, 4), (1, 3, 4, 4)])
def test_no_critic_on_data_that_are_not_images(shape):
    t = create_trainer(
        {"generator": create_entry(nets.Shaped, shape=shape)}, [CTGeneratorLoss()], ncritic=5
    )
    assert train(t, DataLoader(TensorDataset(torch.randn(20, *shape).double()), 8))["generator"]
    assert t.loss_information["generator_iters"] == 6
    assert not list(Path("images").iterdir())


@pytest.mark.parametrize("in_models_dict", [False, True])
def test_a_frozen_encoder_stays_in_eval_mode_and_unchanged(in_models_dict):
    if in_models_dict:
        networks, loss = create_stock_models(), CTGeneratorLoss()
        networks["discriminator"]["name"] = lambda **d: models.DCGANDiscriminator(
            **d
        ).requires_grad_(False)
        t = create_trainer(networks, [loss])
        encoder = t.discriminator
    else:
        encoder = timm.create_model("resnet10t")
        loss = CTGeneratorLoss(critic=CosineCritic(encoder, size=32))
        t = create_trainer({"generator": create_stock_models()["generator"]}, [loss])
    before = nets.copy_state(encoder)
    assert train(t)["generator"]
    assert not nets.find_changed(encoder, before) and not encoder.training


@pytest.mark.parametrize("mode", ["cooperative", "minimax"])
def test_freezing_mid_run(mode):
    t = create_trainer(losses=MODES[mode](), ncritic=2, epochs=1)
    t(create_loader())
    t.losses["CTGeneratorLoss"].freeze_critic()
    moved = train(t)
    assert moved["generator"] and not moved["discriminator"]
    t.losses["CTGeneratorLoss"].freeze_critic(False)
    assert train(t)["discriminator"]


@pytest.mark.parametrize("reverse", [1, -1])
@pytest.mark.parametrize(("ncritic", "steps"), [(2, (3, 6)), (-3, (6, 2))])
@pytest.mark.parametrize("mode", ["cooperative", "wasserstein"])
def test_update_ratios_count_batches(mode, ncritic, steps, reverse):
    t = create_trainer(losses=MODES[mode]()[::reverse], ncritic=ncritic)
    t(create_loader())
    for name, log in t.logger.get_loss_viz().logs.items():
        assert len(log) == steps[name != "CTGeneratorLoss"]


@pytest.mark.parametrize("mode", ["learned navigator", "published", "mmd"])
@pytest.mark.parametrize(
    "discriminator", [create_stock_models()["discriminator"], create_entry(nets.Spectral)]
)
@pytest.mark.parametrize("player", ["generator", "discriminator"])
def test_each_step_changes_only_its_own_networks(mode, discriminator, player):
    loss_list = MODES[mode]()
    t = create_trainer(
        create_stock_models() | {"discriminator": discriminator},
        loss_list,
        ncritic=-2 if player == "generator" else 2,
    )
    t.loss_information.update(generator_iters=1, discriminator_iters=1)  # so that only one is due
    loss_list[0](IMAGES, IMAGES)
    parts = {
        "generator": t.generator,
        "discriminator": t.discriminator,
        "navigator": loss_list[0].ct,
    }
    before = {name: nets.copy_state(part) for name, part in parts.items()}
    loss_list[player == "discriminator"].train_ops(IMAGES)
    moved = {name for name, part in parts.items() if nets.find_changed(part, before[name])}
    assert moved == {player} | ({"navigator"} if player == "generator" and mode != "mmd" else set())
    other = t.discriminator if player == "generator" else t.generator
    assert all(p.grad is None for p in other.parameters())


def test_the_published_generator_takes_all_of_its_steps_on_one_batch():
    t = create_trainer(losses=MODES["published"](), ncritic=-5, epochs=1)
    t(create_loader())
    steps = [
        next(iter(o.state.values()))["step"]
        for o in (t.optimizer_generator, t.optimizer_discriminator)
    ]
    assert steps == [15, 3]


def test_the_average_follows_the_generator_and_draws_the_samples():
    metric, seen = SampleQuality(IMAGES, samples=8), []
    t = create_trainer(losses=create_ct_losses(average=0.5), metrics_list=[metric], epochs=5)
    average, weight = t.losses["CTGeneratorLoss"].averaged_generator, t.generator.model[0][0].weight
    t.optimizer_generator.register_step_post_hook(lambda *_: seen.append(weight.detach().clone()))
    calls = []
    average.register_forward_hook(lambda *_: calls.append(1))
    t(create_loader())
    expected = seen[0]
    for n, value in enumerate(seen[1:], 1):
        expected = value.lerp(expected, min(0.5, (1 + n) / (10 + n)))
    torch.testing.assert_close(average.model[0][0].weight, expected)
    assert len(calls) == 2 * 5  # a grid and the metric


def test_augment_reaches_the_critic():
    t = create_trainer(
        losses=create_ct_losses(augment=lambda x: x + 100, game={"noise": 0}), epochs=1
    )
    seen = []
    t.discriminator.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].min()))
    t(create_loader())
    assert len(seen) == 12 and min(seen) >= 99


def test_a_loss_may_be_copied_and_used_by_a_second_trainer():
    loss_list = create_ct_losses(average=0.9)
    create_trainer(losses=loss_list)(create_loader())
    for again in (loss_list, copy.deepcopy(loss_list), pickle.loads(pickle.dumps(loss_list))):
        assert all(train(create_trainer(losses=again, seed=1)).values())


def test_weight_scales_the_generators_step():
    def measure_step(weight):
        sgd = {"name": torch.optim.SGD, "args": {"lr": 0.1}}
        t = create_trainer(
            {"generator": create_entry(nets.Shaped, sgd)},
            [CTGeneratorLoss(weight=weight)],
            epochs=1,
        )
        before = t.generator.net[2].bias.clone()
        t.train([torch.ones(4, 2).cumsum(0)])
        return t.generator.net[2].bias - before

    torch.testing.assert_close(measure_step(0.25), measure_step(1.0) / 4)


def test_two_pairs_in_one_trainer():
    second = create_ct_losses(rho=0.3, layers="model.1")
    for loss in second:
        loss.set_arg_map({"generator": "generator_b", "discriminator": "discriminator_b"})
    t = create_trainer(
        create_stock_models()
        | {f"{name}_b": model for name, model in create_stock_models().items()},
        create_ct_losses() + second,
    )
    assert all(train(t).values())
    assert list(t.losses) == [
        f"CT{role}Loss_{n}" for n in (1, 2) for role in ("Generator", "Discriminator")
    ]


def test_stock_losses_get_the_batch_size_under_a_batch_sampler():
    t = create_trainer(losses=MODES["extra term"]())
    assert train(t, create_loader(batch_sampler=BatchSampler(range(20), 8, False)))["generator"]
    assert t.batch_size == 4


def test_navigator_optimizers():
    default, own = (
        create_trainer(losses=create_ct_losses(navigator_optimizer=config)).losses[
            "CTGeneratorLoss"
        ]
        for config in (None, {"name": torch.optim.SGD, "args": {"lr": 0.5}})
    )
    assert default.optimizer_navigator.defaults["betas"] == (0.5, 0.999)
    assert isinstance(own.optimizer_navigator, torch.optim.SGD)


def test_a_navigator_from_the_models_dict_follows_its_scheduler():
    halve = {"name": torch.optim.lr_scheduler.ExponentialLR, "args": {"gamma": 0.5}}
    t = create_trainer(
        create_stock_models()
        | {"navigator": create_entry(MetricNavigator, nets.ADAM | {"scheduler": halve})}
    )
    t(create_loader())
    assert t.navigator.log_w.any() and t.optimizer_navigator.param_groups[0]["lr"] == 1e-3 / 4


@pytest.mark.parametrize("layers", [None, ["model.0", "model.1"]])
def test_parallel_trainer_equals_trainer(layers):
    results = []
    for settings in ({}, {"kind": ParallelTrainer, "devices": [nets.CPU]}):
        t = create_trainer(losses=create_ct_losses(layers=layers), **settings)
        t(create_loader())
        results.append(list(t.generator.parameters()))
    torch.testing.assert_close(*results)


class Detached(nets.Spectral):
    def forward(self, x):
        return super().forward(x.detach())


@pytest.mark.parametrize(
    ("networks", "loss_list", "message"),
    [
        (None, lambda: [CTGeneratorLoss()], r"Add CTDiscriminatorLoss\(\)"),
        (None, lambda: [CTGeneratorLoss(), losses.WassersteinGradientPenalty()], "No loss trains"),
        (
            None,
            lambda: [losses.MinimaxGeneratorLoss(), CTDiscriminatorLoss()],
            r"Add CTGeneratorLoss\(\)",
        ),
        (
            None,
            lambda: [*create_ct_losses(), losses.MinimaxGeneratorLoss()],
            r"Add MinimaxDiscriminatorLoss\(\)",
        ),
        (None, lambda: create_ct_losses(critic=nn.Flatten()), "without critic="),
        (None, lambda: create_ct_losses(layers="body"), "no layers"),
        ({"gen": create_stock_models()["generator"]}, create_ct_losses, "set_arg_map"),
        (
            {
                "generator": create_stock_models()["generator"],
                "dis": create_stock_models()["discriminator"],
            },
            create_ct_losses,
            "set_arg_map",
        ),
        (
            {
                "generator": create_stock_models()["generator"],
                "dis": create_stock_models()["discriminator"],
            },
            lambda: [CTGeneratorLoss()],
            "set_arg_map",
        ),
        (
            create_stock_models() | {"discriminator": create_entry(Detached)},
            create_ct_losses,
            "no gradient.*layers=",
        ),
    ],
)
def test_lists_that_would_train_nothing_are_rejected(networks, loss_list, message):
    with pytest.raises(ValueError, match=message):
        create_trainer(networks, loss_list())(create_loader())


def test_nan_data_stops_before_any_step():
    t = create_trainer()
    before = [p.clone() for p in t.generator.parameters()]
    with pytest.raises(FloatingPointError, match="no step was taken"):
        t.train([IMAGES * torch.nan])
    assert all(map(torch.equal, before, t.generator.parameters()))


def test_quality_metrics():
    classifier = nn.Sequential(nn.Flatten(), nn.Linear(256, 4))
    t = create_trainer(metrics_list=[SampleQuality(IMAGES, classifier, classifier, samples=30)])
    t(create_loader())
    logs = t.logger.get_metric_viz().logs
    assert logs["SampleQuality"] == logs["frechet"] and len(logs["inception_score"]) == 2
    metric = SampleQuality(ring(), samples=30)
    create_trainer(
        {"generator": create_entry(nets.Shaped)}, [CTGeneratorLoss()], metrics_list=[metric]
    )(create_loader(torch.randn(20, 2)))
    assert metric.scores.keys() == {"modes", "weight_error", "on_mode"}


def test_tensorboard_gets_both_costs():
    script = "from tests.torch_adapter.nets import *; t = create_trainer(log_dir='tb')"
    run_python("-c", f"{script}; t(create_loader()); t.complete()", TENSORBOARD_LOGGING="1")
    events = b"".join(path.read_bytes() for path in Path("tb").glob("events*"))
    assert all(tag in events for tag in (b"forward_cost", b"backward_cost", b"gap", b"Generated"))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_pixels_outside_the_generators_range_are_rejected(dtype):
    with pytest.raises(ValueError, match=r"x / 127\.5 - 1"):
        create_trainer()(create_loader((127 * (IMAGES + 1)).to(dtype)))
    unbounded = create_trainer({"generator": create_entry(nets.Shaped)}, [CTGeneratorLoss()])
    assert train(unbounded, create_loader((100 * torch.rand(20, 2)).to(dtype)))["generator"]


@pytest.mark.parametrize("connected", [False, True])
def test_visdom_is_used_only_with_a_server(monkeypatch, connected):
    from unittest.mock import Mock

    from torchgan.logging import visualize

    client = Mock(**{"check_connection.return_value": connected})
    monkeypatch.setattr(visualize, "VISDOM_LOGGING", 1)
    monkeypatch.setattr(visualize, "visdom", Mock(Visdom=lambda port: client), raising=False)
    nets.train(nets.create_trainer())
    assert client.line.called == client.image.called == connected
