"""One pair of networks in one plain loop, under each loss."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import NamedTuple

import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import relu, softplus
from torch.nn.utils.parametrizations import spectral_norm
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torchgan.models import DCGANDiscriminator, DCGANGenerator

from ct_plugins import GameSpec
from examples.augmentation import create_augmentation
from examples.paper.networks import Critic, ResidualGenerator
from torchgan_ct import CTGame, PairNavigator
from torchgan_ct.critic.pretrained import Preprocessing

Loss = Callable[[Tensor, Tensor], Tensor]


class Losses(NamedTuple):
    critic_loss: Loss | None
    generator_loss: Loss
    critic_weights: Iterable[Tensor]
    navigator_weights: Iterable[Tensor] = ()


Recipe = Callable[[nn.Module], Losses]


def create_gan_recipe(
    real_output: Callable, fake_output: Callable, generator_term: Callable
) -> Recipe:
    return lambda d: Losses(
        lambda real, fake: (real_output(d(real)) + fake_output(d(fake.detach()))).mean(),
        lambda real, fake: generator_term(d(fake)).mean(),
        d.parameters(),
    )


def create_relativistic(d: nn.Module, gamma: float = 0.05) -> Losses:
    """The pairing loss with R1 and R2 penalties, at the weight that R3GAN starts CIFAR-10 with."""

    def critic_loss(real: Tensor, fake: Tensor) -> Tensor:
        inputs = [x.detach().requires_grad_() for x in (real, fake)]
        a, b = map(d, inputs)
        gradients = torch.autograd.grad((a + b).sum(), inputs, create_graph=True)
        return softplus(b - a).mean() + gamma / 2 * sum(g.square().sum() for g in gradients) / len(
            a
        )

    def generator_loss(real: Tensor, fake: Tensor) -> Tensor:
        return softplus(d(real).detach() - d(fake)).mean()

    return Losses(critic_loss, generator_loss, d.parameters())


def get_device(net: nn.Module) -> torch.device:
    return next(net.parameters()).device


@cache
def load_resnet(device: torch.device) -> nn.Module:
    with torch.random.fork_rng([]):
        net = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return net.to(device).eval().requires_grad_(False)


def create_encoder_heads(d: nn.Module, depth: int = 2) -> Losses:
    """Least-squares heads on the frozen encoder's first `depth` stages, as in Projected GAN.

    The encoder reads each batch once for both players, and stops after those stages.
    """
    encoder = load_resnet(get_device(d))
    prepare = Preprocessing(None)
    fake_output = []
    nets = nn.ModuleList(
        nn.Sequential(
            spectral_norm(nn.Conv2d(width, 64, 3, 1, 1)),
            nn.BatchNorm2d(64),
            nn.LeakyReLU(0.2),
            spectral_norm(nn.Conv2d(64, 1, 1)),
        )
        for width in (64, 128, 256)[:depth]
    ).to(get_device(d))

    def compute_maps(images: Tensor) -> list[Tensor]:
        options = {"stop_early": True, "intermediates_only": True}
        images = prepare(images, (-1, 1)).contiguous(memory_format=torch.channels_last)
        return encoder.forward_intermediates(images, [1, 2, 3][:depth], **options)

    def compute_squared_error(stages: Iterable[Tensor], target: float) -> Tensor:
        return sum((net(x) - target).square().mean() for net, x in zip(nets, stages, strict=True))

    def critic_loss(real: Tensor, fake: Tensor) -> Tensor:
        fake_output[:] = compute_maps(fake)
        return compute_squared_error(compute_maps(real), 1) + compute_squared_error(
            (x.detach() for x in fake_output), 0
        )

    def generator_loss(real: Tensor, fake: Tensor) -> Tensor:
        return compute_squared_error([fake_output.pop(0) for _ in nets], 1)

    return Losses(critic_loss, generator_loss, nets.parameters())


def wrap_game(game: CTGame, d: nn.Module) -> Losses:
    game.to(get_device(d))
    critic_loss = game.critic_loss if game.learns else None
    return Losses(critic_loss, game.generator_loss, d.parameters(), game.parameters())


def create_game(
    d: nn.Module, encoder: str = "", augments: bool = False, **settings: object
) -> Losses:
    overrides = {"critic": d} | ({encoder: load_resnet(get_device(d))} if encoder else {})
    augment = create_augmentation() if augments else None
    return wrap_game(CTGame(**overrides, augment=augment, game=GameSpec(**settings)), d)


def add_augmentation(recipe: Recipe) -> Recipe:
    return lambda d: recipe(nn.Sequential(create_augmentation(), d))


def create_published(d: nn.Module) -> Losses:
    return wrap_game(CTGame.paper(d, navigator=PairNavigator(hidden=(128, 64))), d)


class Noise(nn.Module):
    """About as much as the game adds to CIFAR-10."""

    def forward(self, x: Tensor) -> Tensor:
        return x + 0.1 * torch.randn_like(x)


least_squares = create_gan_recipe(lambda x: (x - 1) ** 2, torch.square, lambda x: (x - 1) ** 2)
RECIPES: dict[str, Recipe] = {
    "least squares": least_squares,
    "least squares with noise": lambda d: least_squares(nn.Sequential(Noise(), d)),
    "non-saturating": create_gan_recipe(lambda x: softplus(-x), softplus, lambda x: softplus(-x)),
    "hinge": create_gan_recipe(lambda x: relu(1 - x), lambda x: relu(1 + x), torch.neg),
    "relativistic, R1 and R2": create_relativistic,
    "published CT": create_published,
    "CT game": create_game,
    "its score alone": partial(create_game, transport=0),
    "its CT alone": partial(create_game, score=0),
    "GAN heads on the encoder": create_encoder_heads,
    "GAN heads on three stages": partial(create_encoder_heads, depth=3),
    "CT on the encoder": partial(create_game, encoder="critic"),
    "CT on the encoder, no heads": partial(create_game, encoder="critic", score=0),
    "CT game and the encoder": partial(create_game, encoder="encoder"),
    "CT game, augmented": partial(create_game, augments=True),
    "CT game and the encoder, augmented": partial(create_game, encoder="encoder", augments=True),
}
RECIPES |= {
    f"{name}, augmented": add_augmentation(RECIPES[name])
    for name in ("least squares", "non-saturating", "hinge")
}


def create_networks(
    model: str, channels: int, width: int, loss: str, size: int = 32
) -> tuple[nn.Module, nn.Module]:
    """Return a generator and a critic. The published method's critic ends in 128 features."""
    if model == "sngan":
        generator = ResidualGenerator(size, width, channels)
    else:
        generator = DCGANGenerator(out_size=size, out_channels=channels, step_channels=width)
    if model == "sngan" or loss == "published CT":
        return generator, Critic(model, size, width, 128 if loss == "published CT" else 1, channels)
    return generator, DCGANDiscriminator(size, in_channels=channels, step_channels=width)


class Run:
    """Both networks, with Adam, a rate that falls to zero over the second half, and averaging."""

    def __init__(
        self,
        loss: str,
        channels: int,
        lr: float,
        width: int = 16,
        device: str = "cpu",
        model: str = "dcgan",
        size: int = 32,
    ):
        self.generator, critic = (
            net.to(device) for net in create_networks(model, channels, width, loss, size)
        )
        players, self.lr = RECIPES[loss](critic), lr
        self.losses = players[:2]
        betas = (0.8 if players.critic_loss is None else 0.5, 0.999)
        moving = [*self.generator.parameters(), *players.navigator_weights]
        self.optimizers = [
            torch.optim.Adam(weights, lr, betas, fused=True)
            for weights in (players.critic_weights, moving)
        ]

    def step(self, real: Tensor, done: float = 0.0) -> None:
        fake = self.generator(*self.generator.sampler(len(real), real.device))
        for loss, optimizer in zip(self.losses, self.optimizers, strict=True):
            if loss is not None:
                (group,) = optimizer.param_groups
                group["lr"] = self.lr * min(1, 2 - 2 * done)
                optimizer.zero_grad()
                loss(real, fake).backward(inputs=group["params"])
                optimizer.step()

    def train(self, real: Tensor, steps: int, batch: int = 64) -> nn.Module:
        """Return the generator's moving average, over about a tenth of the run."""
        every = max(1, steps // 200)
        decay = get_ema_multi_avg_fn(max(0, 1 - 10 * every / steps))
        average = AveragedModel(self.generator, multi_avg_fn=decay, use_buffers=True)
        for step in range(steps):
            self.step(real[torch.randint(len(real), (batch,), device=real.device)], step / steps)
            if step % every == 0:
                average.update_parameters(self.generator)
        return average.module.eval()
