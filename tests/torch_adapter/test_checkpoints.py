"""Saving, loading and resuming TorchGAN trainers."""

import contextlib
import os
import resource
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torchgan import losses

from torchgan_ct import CTGeneratorLoss, MetricNavigator, PairNavigator, SampleQuality, resume

from . import nets
from .nets import (
    IMAGES,
    create_ct_losses,
    create_entry,
    create_loader,
    create_stock_models,
    create_trainer,
)

DECAY = nets.ADAM | {
    "scheduler": {"name": torch.optim.lr_scheduler.StepLR, "args": {"step_size": 2}}
}


def get_full_state(t):
    parts = {name: getattr(t, name) for name in t.model_names} | t.losses
    states = {name: part.state_dict() for name, part in parts.items()}
    states["average"] = t.losses["CTGeneratorLoss"].get_training_state()["average"]
    return states, [getattr(t, name).state_dict()["state"] for name in t.optimizer_names]


def assert_identical(first, second):
    assert_close(get_full_state(first), get_full_state(second), rtol=0, atol=0)


def create_scheduled_models():
    return {name: model | {"optimizer": DECAY} for name, model in create_stock_models().items()}


def create_custom_losses():
    torch.manual_seed(0)
    navigator = PairNavigator(nn.Sequential(nn.LazyLinear(3), nn.Linear(3, 1)))
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(256, 5))
    return [
        CTGeneratorLoss(cost=lambda a, b: torch.cdist(a, b), navigator=navigator, critic=encoder)
    ]


SETUPS = {
    "default": lambda: (create_scheduled_models(), create_ct_losses(average=0.9)),
    "published": lambda: (
        create_scheduled_models(),
        create_ct_losses(paper=True, navigator=PairNavigator(hidden=(3,))),
    ),
    "navigator in the models dict": lambda: (
        create_scheduled_models() | {"navigator": create_entry(MetricNavigator, DECAY)},
        create_ct_losses(),
    ),
    "own cost, navigator and encoder": lambda: (
        {"generator": create_stock_models()["generator"]},
        create_custom_losses(),
    ),
    "a stock loss with state": lambda: (
        create_stock_models("AutoEncoding"),
        [CTGeneratorLoss(), losses.BoundaryEquilibriumDiscriminatorLoss(init_k=0.5, lambd=0.1)],
    ),
}


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("complete", [False, True])
def test_a_resumed_run_equals_an_uninterrupted_one(setup, complete):
    def create_run(**settings):
        metric = SampleQuality(IMAGES, lambda x: x[:, 0, 0, :2], samples=8)
        return create_trainer(*SETUPS[setup](), ncritic=-2, metrics_list=[metric], **settings)

    uninterrupted = create_run(epochs=4, checkpoints="other/gan")
    uninterrupted(create_loader(batch_size=8, shuffle=True))
    first = create_run(epochs=2)
    first(create_loader(batch_size=8, shuffle=True))
    if complete:
        first.complete()
    resumed = create_run(epochs=4, seed=1)
    live = list(resumed.losses.values())
    assert resume(resumed) == 2
    resumed(create_loader(batch_size=8, shuffle=True))
    assert_identical(resumed, uninterrupted)
    assert list(resumed.losses.values()) == live
    assert live[0].history == uninterrupted.losses["CTGeneratorLoss"].history
    assert Path("images/epoch4_generator.png").exists()


def test_stock_calls_and_weights_only():
    t = create_trainer()
    t.save_model(0)  # before the navigator has a size
    create_trainer().load_model("model/gan0.model")
    t.note = {"best": 3.0}
    t(create_loader(), save_items="note")
    assert torch.load("model/gan2.model", weights_only=True)["ct_plugins"]["version"] == 5
    other = create_trainer(losses=create_ct_losses(rho=0.2), seed=1)
    other.load_model(load_items=["note"])
    assert_identical(other, t)
    assert other.note == t.note and other.losses["CTGeneratorLoss"].ct.spec.rho == 0.2


def test_the_newest_is_found_after_slots_wrap_and_files_are_copied():
    create_trainer(epochs=4, retain_checkpoints=3)(create_loader())
    os.utime("model/gan0.model", (0, 0))
    Path("model/gan_notes.model").write_text("stray")
    t = create_trainer(epochs=5, retain_checkpoints=3)
    assert resume(t) == 4
    t(create_loader())
    assert [torch.load(f"model/gan{slot}.model")["epoch"] for slot in range(3)] == [4, 5, 3]


def test_resuming_with_no_epochs_left_raises():
    create_trainer()(create_loader())
    t = create_trainer()
    resume(t)
    with pytest.raises(ValueError, match="is a total"):
        t(create_loader())


class Payload:
    def __reduce__(self):
        return (os.mkdir, ("pwned",))


def train_old_gan():
    old = create_trainer(
        create_scheduled_models(),
        [losses.MinimaxGeneratorLoss(), losses.MinimaxDiscriminatorLoss()],
        seed=1,
    )
    old.real_inputs, old.batch_size = IMAGES, 20
    old.train_iter()
    return old


@pytest.mark.parametrize("extra", [{}, {"navigator": create_entry(MetricNavigator)}])
def test_an_old_gan_continues_with_ct(extra):
    old = train_old_gan()
    old.save_model(0)
    t = create_trainer(create_scheduled_models() | extra)
    assert resume(t, Path("model/gan0.model")) == 1
    assert not nets.find_changed(t.generator, old.generator.state_dict())
    t(create_loader())
    assert list(t.losses) == ["CTGeneratorLoss", "CTDiscriminatorLoss"]
    assert t.optimizer_generator.param_groups[0]["lr"] == pytest.approx(1e-4)
    assert all(state["step"] == 4 for state in t.optimizer_generator.state.values())


def test_no_code_runs_from_a_checkpoint():
    old = train_old_gan()
    old.extra = Payload()
    old.save_model(0, "extra")
    with pytest.raises(ValueError, match="nothing was loaded"):
        resume(create_trainer(), "model/gan0.model")
    assert not Path("pwned").exists()


def test_a_failed_save_keeps_the_older_checkpoint():
    t = create_trainer(retain_checkpoints=1)
    t(create_loader())
    before, t.function = Path("model/gan0.model").read_bytes(), lambda: None
    with pytest.raises(TypeError, match="'function' holds a function"):
        t.save_model(2, "function")
    assert Path("model/gan0.model").read_bytes() == before


@pytest.mark.parametrize("fraction", [0, 0.5, 0.99])
def test_a_truncated_file_changes_nothing(fraction):
    create_trainer()(create_loader())
    content = Path("model/gan1.model").read_bytes()
    Path("model/gan1.model").write_bytes(content[: int(fraction * len(content))])
    t = create_trainer(seed=1)
    before = nets.copy_state(t.generator)
    with pytest.raises(ValueError, match="truncated"):
        resume(t, "model/gan1.model")
    assert not nets.find_changed(t.generator, before) and t.start_epoch == 0
    with pytest.warns(UserWarning, match=r"gan1\.model, which is damaged"):
        assert resume(t) == 1


@pytest.mark.parametrize(
    ("networks", "loss_list", "message"),
    [
        (
            create_stock_models() | {"discriminator": create_entry(nets.Spectral)},
            create_ct_losses,
            "'discriminator' does not fit",
        ),
        (
            create_stock_models(),
            lambda: create_ct_losses(navigator="pair"),
            "'CTGeneratorLoss' does not fit",
        ),
        (
            create_stock_models() | {"extra": create_entry(nets.Shaped)},
            create_ct_losses,
            r"has no \['extra'\]",
        ),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(networks, loss_list, message):
    create_trainer()(create_loader())
    t = create_trainer(networks, loss_list(), seed=1)
    before = nets.copy_state(t.generator)
    with pytest.raises(ValueError, match=message):
        resume(t)
    assert not nets.find_changed(t.generator, before) and not t.optimizer_generator.state
    assert nets.train(t)["generator"]


def test_missing_files_and_later_versions():
    with pytest.raises(FileNotFoundError, match="no intact checkpoint"):
        resume(create_trainer())
    create_trainer().save_model(0)
    checkpoint = torch.load("model/gan0.model")
    checkpoint["ct_plugins"]["version"] = 6
    torch.save(checkpoint, "model/gan0.model")
    with pytest.raises(ValueError, match="format version 6"):
        resume(create_trainer())


def test_a_zeroed_block_is_rejected():
    create_trainer()(create_loader())
    content = bytearray(Path("model/gan1.model").read_bytes())
    start = content.index(
        torch.load("model/gan1.model")["generator"]["model.0.0.weight"].numpy().tobytes()
    )
    content[start : start + 512] = bytes(512)
    Path("model/gan1.model").write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        resume(create_trainer(), "model/gan1.model")
    with pytest.warns(UserWarning, match="damaged"):
        assert resume(create_trainer()) == 1


def test_a_full_disk_is_reported_and_keeps_the_checkpoint():
    t = create_trainer(retain_checkpoints=1)
    t(create_loader())
    before = Path("model/gan0.model").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        raises_error = pytest.raises(
            OSError, match=r"Could not save \./model/gan0\.model.*too large"
        )
        with contextlib.redirect_stdout(None), raises_error:
            t.save_model(2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path("model/gan0.model").read_bytes() == before
