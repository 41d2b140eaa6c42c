"""One training loop for vector data, with CT and with the losses that it is compared to."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from ct_plugins.metrics import Mixture
from torchgan_ct import CTGame, CTLoss, PairNavigator, ScaledNavigator

LOSSES = ("CT", "published CT", "GAN", "WGAN-GP", "sliced Wasserstein", "Sinkhorn")
WITH_DISCRIMINATOR = ("CT game", "least squares")
ASYMMETRIC_MIXTURE = Mixture([[-5.0], [2.0]], 1.0, [0.25, 0.75])  # the paper's 1-D mixture
Sampler = Callable[[int, np.random.Generator], np.ndarray]


def create_mlp(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def apply_gradient_step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward(inputs=[p for group in optimizer.param_groups for p in group["params"]])
    optimizer.step()


def compute_sliced_wasserstein(real: Tensor, fake: Tensor) -> Tensor:
    """In one dimension this is the mini-batch Wasserstein loss."""
    directions = normalize(torch.randn(1 if real.shape[1] == 1 else 100, real.shape[1]))
    return ((directions @ real.T).sort()[0] - (directions @ fake.T).sort()[0]).square().mean()


def compute_wgan_gp_loss(critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    between = real.lerp(fake, torch.rand(len(real), 1)).requires_grad_()
    (gradient,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    penalty = (gradient.norm(dim=1) - 1).square().mean()
    return critic(fake).mean() - critic(real).mean() + 0.1 * penalty  # the usual weight for toys


def add_energy_distance(loss: Callable, energy: CTLoss, real: Tensor, fake: Tensor) -> Tensor:
    return loss(real, fake) + energy(real, fake)


GENERATOR_LOSSES = {
    "GAN": lambda critic, real, fake: softplus(-critic(fake)).mean(),
    "WGAN-GP": lambda critic, real, fake: -critic(fake).mean(),
    "least squares": lambda critic, real, fake: (critic(fake) - 1).square().mean(),
}
CRITIC_LOSSES = {
    "GAN": lambda critic, real, fake: (softplus(-critic(real)) + softplus(critic(fake))).mean(),
    "WGAN-GP": compute_wgan_gp_loss,
    "least squares": lambda critic, real, fake: (
        (critic(real) - 1) ** 2 + critic(fake) ** 2
    ).mean(),
}


def iterate_training(
    loss: str,
    sample: Sampler,
    steps: int,
    *,
    seed: int = 0,
    lr: float = 2e-3,
    betas: tuple[float, float] = (0.5, 0.999),
    batch: int = 128,
    rho: float = 0.5,
    adversarial: bool = False,
    scale: float = 1.0,
    hidden: tuple[int, ...] | None = None,
) -> Iterator[Callable[[int], Tensor]]:
    """Train a D-128-128-128-D generator; yield a function that samples it, after each step.

    `adversarial` gives CT a critic with no score. `scale` multiplies the data and the generator's
    output. `hidden` replaces the widths of the published navigator.
    """
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    width = sample(1, rng).shape[1]
    generator = create_mlp(width, 128, 128, 128, width)
    critic = create_mlp(width, 128, 128, 128, 20 if adversarial else 1)

    def sample_real() -> Tensor:
        return scale * torch.tensor(sample(batch, rng), dtype=torch.float32)

    def sample_fake(size: int = batch) -> Tensor:
        return scale * generator(torch.randn(size, width))

    groups = [{"params": generator.parameters()}]
    critic_steps = (
        5 if loss == "WGAN-GP" else int(adversarial or loss in (*CRITIC_LOSSES, "CT game"))
    )
    if "CT" in loss:
        paper = (
            {"paper": True, "navigator": PairNavigator(None, hidden)} if "published" in loss else {}
        )
        game = CTGame(critic if critic_steps else None, rho, **paper)
        objective = game.generator_loss
        if loss.endswith("energy distance"):
            objective = partial(
                add_energy_distance, objective, CTLoss(navigator=ScaledNavigator(0))
            )
        groups.append({"params": game.parameters(), "lr": lr / 5})
    elif loss in GENERATOR_LOSSES:
        objective = partial(GENERATOR_LOSSES[loss], critic)
    elif loss == "Sinkhorn":
        from geomloss import SamplesLoss

        objective = SamplesLoss("sinkhorn", blur=0.05 * scale, backend="tensorized")
    else:
        objective = compute_sliced_wasserstein

    optimizers = [
        torch.optim.Adam(p, lr, tuple(betas), fused=True) for p in (groups, critic.parameters())
    ]
    optimizers = optimizers[: 1 + bool(critic_steps)]
    decays = [torch.optim.lr_scheduler.CosineAnnealingLR(o, steps) for o in optimizers]
    for _ in range(steps):
        for _ in range(critic_steps):
            x, y = sample_real(), sample_fake().detach()
            if "CT" in loss:
                apply_gradient_step(optimizers[1], game.critic_loss(x, y))
            else:
                apply_gradient_step(optimizers[1], CRITIC_LOSSES[loss](critic, x, y))
        apply_gradient_step(optimizers[0], objective(sample_real(), sample_fake()))
        for decay in decays:
            decay.step()
        yield torch.no_grad()(sample_fake)


def train(loss: str, sample: Sampler, steps: int, samples: int = 5000, **settings) -> np.ndarray:
    """Train to the end, and return samples."""
    *_, generate = iterate_training(loss, sample, steps, **settings)
    return generate(samples).numpy()
