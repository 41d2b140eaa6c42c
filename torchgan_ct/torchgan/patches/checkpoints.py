"""A trainer's state as plain values, and restoring it into the live objects."""

import copy
import os
import time
import warnings
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy
from torchgan.trainer import BaseTrainer

from ct_plugins.backends import torch_distributed as distributed
from ct_plugins.config.migrations import FORMAT_VERSION, PAPER_UPGRADE_STEP

from ...internals import LossModule
from . import checkpoint_files as files
from .checkpoint_files import KEY, to_plain_values
from .protocol import TrainerLoss


def get_numbers(loss: nn.Module) -> dict[str, Any]:
    """List a third-party loss's public numbers and lists of tensors. It declares no state."""
    return {
        name: value
        for name, value in vars(loss).items()
        if not name.startswith("_")
        and (
            isinstance(value, int | float | torch.Tensor)
            or (isinstance(value, list) and value and all(map(torch.is_tensor, value)))
        )
    }


def _get_loss_state(loss: nn.Module, initial: dict[str, Any]) -> dict[str, Any]:
    """In a third-party loss, a number that training has changed is state, like BEGAN's k."""
    state = {"weights": loss.state_dict()}
    if isinstance(loss, TrainerLoss):
        declared = loss.get_training_state()
        return state if declared is None else state | {"own": declared}
    changed = {
        name: value
        for name, value in get_numbers(loss).items()
        if not isinstance(value, int | float) or value != initial.get(name)
    }
    return state | {"moved": changed}


def _get_scheduler_state(state: dict[str, Any]) -> dict[str, Any]:
    """Drop the functions that some schedulers keep among their counters."""
    return {k: v for k, v in state.items() if not callable(v)}


def collect_state(trainer: BaseTrainer, epoch: int) -> dict[str, Any]:
    """Collect the state. Models and optimizers are stored under TorchGAN's own keys."""
    logger, device = trainer.logger, torch.device(trainer.device)
    has_accelerator = device.type != "cpu"
    extras = {
        "version": FORMAT_VERSION,
        "time": time.time_ns(),
        "losses": {
            name: _get_loss_state(loss, trainer.initial_settings.get(name, {}))
            for name, loss in trainer.losses.items()
        },
        "schedulers_behind": trainer.schedulers_behind,
        "metric_logs": logger.get_metric_viz().logs if trainer.metrics else {},
        "log_step": logger.get_loss_viz().step,
        "random": torch.get_rng_state(),
        "device_random": {device.type: torch.get_device_module(device).get_rng_state(device)}
        if has_accelerator
        else {},
    }
    checkpoint = {
        "epoch": epoch,
        "loss_information": trainer.loss_information,
        "loss_logs": logger.get_loss_viz().logs,
        KEY: extras,
    }
    checkpoint = {name: to_plain_values(value, name) for name, value in checkpoint.items()}
    checkpoint[KEY]["schedulers"] = [
        _get_scheduler_state(s.state_dict()) for s in trainer.schedulers
    ]
    for name in trainer.model_names + trainer.optimizer_names:
        checkpoint[name] = state = getattr(trainer, name).state_dict()
        for key in [key for key, value in state.items() if is_lazy(value)]:
            del state[key]
    return checkpoint


def save_checkpoint(trainer: BaseTrainer, path: str, epoch: int, items: list[str]) -> None:
    checkpoint = collect_state(trainer, epoch)
    for name in items:
        item = getattr(trainer, name)
        checkpoint[name] = to_plain_values(
            item.state_dict() if hasattr(item, "state_dict") else item, name
        )
    files.write_checkpoint(checkpoint, path)


def _create_mismatch_error(name: str, details: str) -> ValueError:
    return ValueError(
        f"The checkpoint's {name!r} does not fit this trainer's, so nothing was loaded. Build it "
        f"as it was when saved. {details}"
    )


def _load_weights(module: nn.Module, weights: dict[str, Any], name: str) -> None:
    """Load strictly, except that an uninitialised lazy parameter may be absent."""
    live = module.state_dict()
    uninitialized = {
        key: value for key, value in live.items() if is_lazy(value) and key not in weights
    }
    state = copy.copy(weights)
    state.update(uninitialized)
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        is_metric = any(key.endswith("log_w") for key in weights.keys() - live.keys())
        details = f"{PAPER_UPGRADE_STEP} {error}" if is_metric else str(error)
        raise _create_mismatch_error(name, details) from error


def _restore_modules(trainer: BaseTrainer, checkpoint: dict[str, Any], items: list[str]) -> None:
    extras = checkpoint.get(KEY, {})
    for name in trainer.model_names:
        if name in checkpoint:
            _load_weights(getattr(trainer, name), checkpoint[name], name)
    for name in trainer.optimizer_names:
        if name in checkpoint:
            getattr(trainer, name).load_state_dict(checkpoint[name])
    for name, state in extras.get("losses", {}).items():
        if (loss := trainer.losses.get(name)) is None:
            continue
        _load_weights(loss, state["weights"], name)
        if "own" in state:
            try:
                loss.set_training_state(state["own"])
            except (ValueError, RuntimeError) as error:
                raise _create_mismatch_error(name, str(error)) from error
        for key, value in state.get("moved", {}).items():
            setattr(loss, key, _move_to_device(value, trainer.device))
    for scheduler, state in zip(trainer.schedulers, extras.get("schedulers", []), strict=False):
        scheduler.load_state_dict(scheduler.state_dict() | state)
    for name in items:
        if hasattr(item := getattr(trainer, name, None), "load_state_dict"):
            item.load_state_dict(checkpoint[name])  # type: ignore[union-attr]
        else:
            setattr(trainer, name, _move_to_device(checkpoint[name], trainer.device))


def _move_to_device(value: Any, device: torch.device) -> Any:
    if isinstance(value, list):
        return [_move_to_device(item, device) for item in value]
    return value.to(device) if isinstance(value, torch.Tensor) else value


def _check_complete(trainer: BaseTrainer, checkpoint: dict[str, Any], items: list[str]) -> None:
    """Every model must be there, except a navigator, which an old GAN did not have."""
    models = [n for n in trainer.model_names if not isinstance(getattr(trainer, n), LossModule)]
    if missing := [name for name in models + items if name not in checkpoint]:
        raise ValueError(
            f"The checkpoint has no {missing}, so nothing was loaded. It has {list(checkpoint)}: "
            "give the models the names that they were saved under."
        )


def _restore_progress(trainer: BaseTrainer, checkpoint: dict[str, Any]) -> None:
    """Restore the counters, logs and random state, and take a pending scheduler step."""
    extras, logger = checkpoint.get(KEY), trainer.logger
    trainer.start_epoch = trainer.completed_epoch_count = checkpoint["epoch"]
    trainer.loss_information = checkpoint["loss_information"]
    logs = checkpoint["loss_logs"]
    logger.get_loss_viz().logs = {name: logs.get(name, []) for name in trainer.losses}
    trainer.schedulers_behind = False
    if extras is None:  # TorchGAN stores the learning rates, but not the schedulers' counters
        for scheduler in trainer.schedulers:
            scheduler.last_epoch = max(checkpoint["epoch"] - 1, 0)
    else:
        logger.get_loss_viz().step = extras["log_step"]
        if trainer.metrics:
            logger.get_metric_viz().logs.update(extras["metric_logs"])
        if distributed.get_world_size() == 1:  # other processes keep their own streams
            torch.set_rng_state(extras["random"])
            device = torch.device(trainer.device)
            if (state := extras["device_random"].get(device.type)) is not None:
                torch.get_device_module(device).set_rng_state(state, device)
    if extras["schedulers_behind"] if extras else checkpoint["epoch"]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
            for scheduler in trainer.schedulers:
                scheduler.step()


def load_checkpoint(trainer: BaseTrainer, path: str | os.PathLike[str], items: list[str]) -> None:
    path = str(path or files.find_newest(trainer.checkpoints))
    print(f"Loading Model From '{path}' to {trainer.device}")
    checkpoint = files.read_checkpoint(path)
    _check_complete(trainer, checkpoint, items)
    before = copy.deepcopy(collect_state(trainer, trainer.start_epoch))
    try:
        _restore_modules(trainer, checkpoint, items)
    except Exception:
        _restore_modules(trainer, before, [])
        raise
    _restore_progress(trainer, checkpoint)
    # Continue with the slot after the loaded one, so that the next save does not replace it.
    used = files.list_slots(trainer.checkpoints)
    trainer.last_retained_checkpoint = used.get(path, max(used.values(), default=-1)) + 1
