"""The patches to one TorchGAN trainer. Other trainers and TorchGAN's classes are unchanged."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import get_total_norm
from torchgan.losses import DiscriminatorLoss, GeneratorLoss
from torchgan.models import Discriminator, Generator
from torchgan.trainer import BaseTrainer

from ct_plugins.backends import torch_distributed as distributed
from ct_plugins.config.training import CRITIC, GENERATOR
from ct_plugins.training.schedule import Schedule, create_schedule
from ct_plugins.training.statistics import StatisticsLog

from ...internals import TrainerHooks
from . import checkpoints
from .logs import ImageVisualize, LossVisualize
from .protocol import TrainerLoss

T = TypeVar("T", bound=BaseTrainer)
Names = str | Sequence[str] | None


class PatchedTrainer(TrainerHooks, BaseTrainer):
    """Directly precedes BaseTrainer in the MRO, so a user's overrides still come first."""

    listed_losses: list[nn.Module] | None = None
    last_retained_checkpoint: int
    completed_epoch_count = 0
    schedulers_behind = False  # an epoch is saved before its scheduler step
    uses_paper_schedule = False
    _is_installed = False

    def on_constructed(self) -> None:
        self.install()

    def install(self) -> None:
        """Apply the patches that are still missing, and bind the losses."""
        if self.listed_losses is not None:
            self._key_every_loss(self.listed_losses)
        if not self._is_installed:
            self._is_installed = True
            self.initial_settings = {k: checkpoints.get_numbers(v) for k, v in self.losses.items()}
            logger = self.logger
            logger.logger_mid_epoch[1] = LossVisualize(logger.get_loss_viz(), self.losses)
            logger.logger_end_epoch[0] = ImageVisualize(logger.logger_end_epoch[0], self)
            for visualizer in (*logger.logger_mid_epoch, *logger.logger_end_epoch):
                if hasattr(visualizer, "vis") and not visualizer.vis.check_connection():
                    visualizer.log_visdom = lambda *_, **__: None
            if distributed.get_world_size() > 1:
                self._synchronize_processes()
        for loss in sorted(self._get_ct_losses(), key=lambda x: isinstance(x, DiscriminatorLoss)):
            loss.bind(self)

    def _get_ct_losses(self) -> list[TrainerLoss]:
        return [loss for loss in self.losses.values() if isinstance(loss, TrainerLoss)]

    @property
    def schedule(self) -> Schedule:
        ncritic = -self.ngen if self.ngen > 1 else self.ncritic
        return create_schedule(self.uses_paper_schedule, ncritic)

    def get_statistics(self) -> dict[str, StatisticsLog]:
        logs = {k: v.get_statistics() for k, v in self.losses.items() if isinstance(v, TrainerLoss)}
        return {name: log for name, log in logs.items() if log is not None and log.latest}

    def _key_every_loss(self, losses: list[nn.Module]) -> None:
        """TorchGAN keys losses by class name, which drops all but the last of a class."""
        counts, seen = Counter(type(loss).__name__ for loss in losses), Counter[str]()
        self.losses, self.listed_losses = {}, None
        for loss in losses:
            name = type(loss).__name__
            seen[name] += 1
            self.losses[name if counts[name] == 1 else f"{name}_{seen[name]}"] = loss
        self.bind_loss_arguments()

    def _synchronize_processes(self) -> None:
        def average_gradients(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            parameters = [p for group in optimizer.param_groups for p in group["params"]]
            distributed.all_reduce_mean([p.grad for p in parameters if p.grad is not None])

        for name in self.model_names:
            state = getattr(self, name).state_dict().values()
            distributed.broadcast(x for x in state if not nn.parameter.is_lazy(x))
        for name in self.optimizer_names:
            getattr(self, name).register_step_pre_hook(average_gradients)

    def _get_active_losses(self) -> dict[str, GeneratorLoss | DiscriminatorLoss]:
        """Return the losses in their order, without those that train a frozen network."""
        frozen = [net for x in self._get_ct_losses() if (net := x.get_frozen_network()) is not None]

        def trains_frozen(loss: Any) -> bool:
            target = getattr(self, loss.arg_map.get("discriminator", "discriminator"), None)
            return not isinstance(loss, GeneratorLoss) and any(target is net for net in frozen)

        def get_order(item: tuple[str, nn.Module]) -> int:
            return item[1].get_order(updates) if isinstance(item[1], TrainerLoss) else 0

        updates = self.schedule.updates
        active = [(name, loss) for name, loss in self.losses.items() if not trains_frozen(loss)]
        return dict(sorted(active, key=get_order))

    def get_due_players(self) -> tuple[str, ...]:
        """Return the players that are updated on the current batch."""
        if not any(isinstance(x, DiscriminatorLoss) for x in self._get_active_losses().values()):
            return (GENERATOR,)
        counter = "generator_iters" if self.ngen > 1 else "discriminator_iters"
        return self.schedule.get_updates(self.loss_information[counter])

    def train_iter(self) -> tuple[float, float, int, int]:
        """Run the due losses once. Unlike TorchGAN's, the counters count batches, not losses."""
        if isinstance(self.real_inputs, Tensor):
            self.batch_size = len(self.real_inputs)
        self.train_iter_custom()
        self.schedulers_behind = True
        due = self.get_due_players()
        totals: Any = Counter()
        for name, loss in self._get_active_losses().items():
            player = CRITIC if isinstance(loss, DiscriminatorLoss) else GENERATOR
            if player not in due:
                continue
            value = loss.train_ops(**self.get_loss_arguments(name))
            torch.clear_autocast_cache()  # an enclosing autocast holds casts of the old weights
            self.logger.get_loss_viz().logs.setdefault(name, []).append(value)
            is_pair = isinstance(value, tuple)  # a loss of both players returns two values
            totals.update(
                dict(zip((GENERATOR, CRITIC), value, strict=True)) if is_pair else {player: value}
            )
            self._log_gradients(loss)
        return totals[GENERATOR], totals[CRITIC], int(GENERATOR in due), int(CRITIC in totals)

    def _log_gradients(self, loss: nn.Module) -> None:
        """Log and clear as TorchGAN's `update_grads`, without a synchronisation for each weight."""
        kinds = ((GeneratorLoss, Generator), (DiscriminatorLoss, Discriminator))
        for name in self.model_names:
            model = getattr(self, name)
            if any(isinstance(loss, a) and isinstance(model, b) for a, b in kinds):
                gradients = [p.grad.to_dense() for p in model.parameters() if p.grad is not None]
                if (squares := float(get_total_norm(gradients)) ** 2) > 1e-5:
                    self.logger.get_grad_viz().logs[name][-1] += squares
                    model.zero_grad()

    def train(self, data_loader: Iterable[Any], **kwargs: Any) -> None:
        if self.start_epoch >= self.epochs:
            raise ValueError(
                f"There is nothing to train: {self.start_epoch} epochs are done, and epochs="
                f"{self.epochs} is a total. Set trainer.epochs above {self.start_epoch}."
            )
        self.install()
        self.completed_epoch_count = self.start_epoch
        super().train(_Batches(data_loader), **kwargs)

    def optim_ops(self) -> None:
        super().optim_ops()
        self.completed_epoch_count += 1
        self.schedulers_behind = False
        for log in self.get_statistics().values():
            log.close_epoch()

    def save_model(self, epoch: int, save_items: Names = None) -> None:
        """Write the next slot atomically. `complete()` passes an epoch of -1."""
        slot = self.last_retained_checkpoint % self.retain_checkpoints
        if distributed.get_rank() == 0:
            path = f"{self.checkpoints}{slot}.model"
            print(f"Saving Model at '{path}'")
            done = self.completed_epoch_count if epoch < 0 else epoch + 1
            checkpoints.save_checkpoint(self, path, done, _to_list(save_items))
        self.last_retained_checkpoint = slot + 1

    def load_model(self, load_path: str | os.PathLike[str] = "", load_items: Names = None) -> None:
        """Restore a checkpoint, by default the newest intact one, into the live objects."""
        checkpoints.load_checkpoint(self, load_path, _to_list(load_items))


@dataclass
class _Batches:
    """Unwraps the one-item batches of `TensorDataset(x)`, in which TorchGAN looks for labels."""

    loader: Iterable[Any]

    def __iter__(self) -> Iterator[Any]:
        for batch in self.loader:
            yield batch[0] if isinstance(batch, list | tuple) and len(batch) == 1 else batch


def _to_list(items: Names) -> list[str]:
    return [items] if isinstance(items, str) else list(items or ())


def patch_trainer(trainer: BaseTrainer, losses: list[nn.Module] | None) -> None:
    """Change the class of this one trainer to a subclass with the patches."""
    if not isinstance(trainer, PatchedTrainer):
        cls = type(trainer)
        trainer.__class__ = type(cls.__name__, (cls, PatchedTrainer), {})
        trainer.listed_losses = losses


def repair(trainer: T) -> T:
    """Patch a trainer whose own losses call `CTLoss`, and return it.

    A trainer with a `CTGeneratorLoss` is patched already.
    """
    patch_trainer(trainer, None)
    trainer.install()
    return trainer


def resume(trainer: BaseTrainer, path: str | os.PathLike[str] | None = None) -> int:
    """Restore a checkpoint into the live objects, and return the number of epochs done.

    The checkpoint may be one that TorchGAN wrote for the same models under other losses. Settings
    stay those of the live losses. If anything fails, nothing changes.

    Args:
        trainer: The trainer, built as for a new run.
        path: The file. None is the newest intact checkpoint under `trainer.checkpoints`.
    """
    repair(trainer).load_model(path or "")
    return int(trainer.start_epoch)
