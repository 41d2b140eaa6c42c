"""Run under torchrun with two processes: each first trains on all data, then on its shard."""

import os

os.environ["KERAS_BACKEND"] = "torch"

import keras
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torchgan.models import Discriminator

from tests.devices.keras_runs import RATE, RUNS
from tests.torch_adapter import nets
from torchgan_ct import CTGeneratorLoss, CTLoss, MMDDiscriminatorLoss

RANK = int(os.environ["RANK"])
DATA = torch.randn(3, 8, 2, generator=torch.Generator().manual_seed(0))
SGD = {"name": torch.optim.SGD, "args": {"lr": RATE}}


def get_shards(data, cuts=(4, 5, 7)):
    """Return the full batches, or this process's uneven shard of them."""
    if not dist.is_initialized():
        return list(data)
    return [x[cut:] if RANK else x[:cut] for x, cut in zip(data, cuts, strict=True)]


def train_plain_loop(make):
    torch.manual_seed(0)
    generator, ct, losses = nn.Linear(2, 2), make(), []
    torch.manual_seed(RANK if dist.is_initialized() else 0)  # the navigators start apart
    wrapped = DistributedDataParallel(generator) if dist.is_initialized() else generator
    optimizer = torch.optim.SGD([*generator.parameters(), *ct.parameters()], 0.1)
    columns = (DATA, DATA.flip(0), DATA[..., 0].abs(), (DATA[..., 1] > 0).long())
    for real, noise, weights, labels in zip(
        *(get_shards(x, (4, 5, 8)) for x in columns), strict=True
    ):
        optimizer.zero_grad()
        losses.append(ct(real, wrapped(noise), weights, None, labels, labels))
        losses[-1].backward()
        optimizer.step()
    return [*losses, *generator.parameters(), *ct.parameters()]


class Critic(Discriminator):
    def __init__(self):
        super().__init__(2)
        self.net = nn.Sequential(nn.Linear(2, 5), nn.Tanh(), nn.Linear(5, 1))

    def forward(self, x):
        return self.net(x)


def train_torchgan(losses, label_type="none"):
    generator = nets.create_entry(nets.Shaped, SGD, label_type=label_type)
    models = {"generator": generator, "discriminator": nets.create_entry(Critic, SGD)}
    directory = "distributed" if dist.is_initialized() else RANK
    trainer = nets.create_trainer(models, losses(), checkpoints=f"{directory}/gan")
    classes = torch.tensor([[0, 1, 1, 1, 1, 1, 1, 2]] * 3)  # each process has a class that is alone
    trainer.train(list(zip(get_shards(DATA), get_shards(classes), strict=True)))
    loss = trainer.losses["CTGeneratorLoss"]
    parts = (trainer.generator, trainer.discriminator, loss)
    return [loss.history["forward"], *(p for part in parts for p in part.parameters())]


def train_keras(run):
    pairs = list(zip(get_shards(DATA.flip(0)), get_shards(DATA), strict=True))
    return run(lambda convert: torch.utils.data.DataLoader([convert(*p) for p in pairs], None))


def run_all():
    results = {
        "plain": train_plain_loop(CTLoss),
        "paper": train_plain_loop(CTLoss.paper),
        "torchgan": train_torchgan(nets.create_ct_losses),
        "conditional torchgan": train_torchgan(nets.create_ct_losses, "generated"),
    }
    results["mmd"] = train_torchgan(lambda: [CTGeneratorLoss(), MMDDiscriminatorLoss()])
    keras.utils.disable_interactive_logging()
    return results | {name: train_keras(run) for name, run in RUNS.items()}


alone = run_all()
dist.init_process_group("gloo")
torch.testing.assert_close(run_all(), alone, rtol=1e-4, atol=1e-5)
print("equal to one process", flush=True)
dist.barrier()
os._exit(0)  # Keras still holds the process group, whose threads can abort Python's shutdown
