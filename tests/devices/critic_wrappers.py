"""Run under torchrun with two processes: a wrapped critic's updates equal one process's."""

import os
from functools import partial
from itertools import product

import torch
import torch.distributed as dist
from accelerate import Accelerator
from lightning.fabric import Fabric
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from ct_plugins import GameSpec
from torchgan_ct import CTGame, PairNavigator

RANK = int(os.environ["RANK"])
DATA = torch.randn(4, 2, 8, 2, 10, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(8) % 2


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(2, 4, 3), nn.Tanh(), nn.Conv1d(4, 4, 3), nn.Tanh())
        self.embedding, self.head = nn.Embedding(2, 20), nn.Conv1d(4, 1, 3)

    def forward(self, x, labels=None):
        return self.head(self.body(x + self.embedding(labels).view_as(x))).sigmoid()


def shard_layers(critic):
    for layer in (critic.body, critic.head):
        fully_shard(layer)
    return fully_shard(critic)


NO_NOISE = GameSpec(noise=0)  # each process would draw its own
GAMES = {
    "cooperative": partial(CTGame, game=NO_NOISE),
    "named layers": partial(CTGame, layers="body.1", game=NO_NOISE),
    "published": lambda critic: CTGame.paper(critic, navigator=PairNavigator(hidden=(3,))),
}


def train(mode, is_joint, wrap=None):
    """Return the updates of the critic and of the generator."""
    torch.manual_seed(0)
    generator, critic = nn.Conv1d(2, 2, 1), Critic()
    before = [p.detach().clone() for net in (critic, generator) for p in net.parameters()]
    game = GAMES[mode](critic if wrap is None else wrap(critic))
    run_generator = generator if wrap is None else DistributedDataParallel(generator)
    critic_optimizer, optimizer = (
        torch.optim.SGD(x.parameters(), 0.05) for x in (critic, generator)
    )
    rows = slice(None) if wrap is None else slice(4 * RANK, 4 * RANK + 4)
    labels = {"real_labels": LABELS[rows], "fake_labels": LABELS[rows]}
    for real, noise in DATA[:, :, rows]:
        fake = run_generator(noise)
        steps = [(game.critic_loss, [critic_optimizer]), (game.generator_loss, [optimizer])]
        for compute_loss, optimizers in (
            [(game, [critic_optimizer, optimizer])] if is_joint else steps
        ):
            compute_loss(real, fake, **labels).backward()
            for player in optimizers:
                player.step()
                player.zero_grad()
    after = [p for net in (critic, generator) for p in net.parameters()]
    after = [p.full_tensor() if hasattr(p, "full_tensor") else p for p in after]
    return torch.cat([(b - a).detach().flatten() for a, b in zip(before, after, strict=True)])


cases = list(product(GAMES, (False, True)))
expected = {case: train(*case) for case in cases}
assert all(update[:24].abs().max() > 1e-4 for update in expected.values())
accelerator = Accelerator(cpu=True)  # starts the process group
fabric = Fabric(accelerator="cpu", devices=2, strategy="ddp")
fabric.launch()
WRAPPERS = {
    "DDP": DistributedDataParallel,
    "static graph": partial(DistributedDataParallel, static_graph=True),
    "unused parameters": partial(DistributedDataParallel, find_unused_parameters=True),
    "FSDP2": fully_shard,
    "FSDP2 by layer": shard_layers,
    "Fabric": fabric.setup,
    "Accelerate": accelerator.prepare,
}
for (name, wrap), case in product(WRAPPERS.items(), cases):
    message = partial("{} {}: {}".format, name, case)
    torch.testing.assert_close(
        train(*case, wrap), expected[case], rtol=1e-3, atol=1e-5, msg=message
    )
print("equal to one process", flush=True)
dist.barrier()
os._exit(0)  # the wrappers still hold the process group, whose threads can abort the shutdown
