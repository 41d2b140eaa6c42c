"""Four SGD steps through TorchGAN's Trainer and through `CTGame`, from fixed weights and noise."""

import numpy as np
import torch
from torchgan.models import Discriminator, Generator
from torchgan.trainer import Trainer

from torchgan_ct import CTDiscriminatorLoss, CTGame, CTGeneratorLoss, CTLoss, PairNavigator

_rng = np.random.default_rng(0)
NOISE, REAL_BATCH = (_rng.normal(size=(8, n)).astype(np.float32) for n in (3, 6))
START = {
    name: _rng.normal(0, 0.5, shape).astype(np.float32)
    for name, shape in {"generator": (3, 6), "critic": (6, 5), "head": (5, 1)}.items()
}
REAL_BATCH += 0.8
VECTOR, SIGNAL, IMAGE = (6,), (1, 6), (1, 2, 3)  # channels first


def create_linear(kernel):
    layer = torch.nn.Linear(*kernel.shape, bias=False)
    layer.weight.data = torch.tensor(kernel.T.copy())
    return layer


class FixedNoiseGenerator(Generator):
    def __init__(self, shape):
        super().__init__(3)
        self.layer, self.shape = create_linear(START["generator"]), shape

    def forward(self, _):
        return self.layer(torch.tensor(NOISE)).view(8, *self.shape)


class Critic(Discriminator):
    def __init__(self):
        super().__init__(2)
        self.layer, self.head = create_linear(START["critic"]), create_linear(START["head"])

    def forward(self, x):
        return self.head(self.layer(x.flatten(1)).tanh())


def get_weights(generator, critic, ct):
    layers = zip(START, (generator.layer, critic.layer, critic.head), strict=True)
    return {k: layer.weight.detach().numpy().T for k, layer in layers} | ct.navigator_weights()


def train_with_torchgan(settings, ncritic=1, critic_first=False, shape=VECTOR, weight=1.0):
    """Return the final weights, the spec, and the navigator's starting weights."""
    torch.manual_seed(0)
    paper = {"navigator": PairNavigator(hidden=(3,))} if settings.get("paper") else {}
    loss = CTGeneratorLoss(**settings | paper, weight=weight)
    loss.ct.navigator.build(5)
    navigator, sgd = loss.ct.navigator_weights(), {"name": torch.optim.SGD, "args": {"lr": 0.1}}
    models = {
        "generator": {"name": FixedNoiseGenerator, "args": {"shape": shape}, "optimizer": sgd},
        "discriminator": {"name": Critic, "optimizer": sgd},
    }
    losses = [loss, CTDiscriminatorLoss()][:: -1 if critic_first else 1]
    trainer = Trainer(models, losses, device=torch.device("cpu"), epochs=4, ncritic=ncritic)
    trainer.train([torch.tensor(REAL_BATCH)])
    return get_weights(trainer.generator, trainer.discriminator, loss.ct), loss.ct.spec, navigator


def train_with_plain_loop(spec, navigator, ncritic=1, shape=VECTOR, weight=1.0, layers=None):
    torch.manual_seed(0)
    generator, critic, real = FixedNoiseGenerator(shape), Critic(), torch.tensor(REAL_BATCH)
    game = CTGame(critic, CTLoss.from_spec(spec, navigator), layers=layers)
    players = {
        "g": (game.generator_loss, [*generator.parameters(), *game.parameters()], 0.1 * weight),
        "c": (game.critic_loss, list(critic.parameters()), 0.1),
    }
    for step in range(4):
        schedule = "cg" if step % ncritic == 0 else "c" if ncritic > 0 else "g"
        for loss, parameters, lr in map(
            players.get, "g" * abs(ncritic) + "c" if spec.paper else schedule
        ):
            optimizer = torch.optim.SGD(parameters, lr)
            optimizer.zero_grad()
            loss(real, generator(None)).backward()
            optimizer.step()
    return get_weights(generator, critic, game.ct)
