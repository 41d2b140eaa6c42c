"""Small networks, data and trainers for the TorchGAN tests."""

import copy

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchgan import models
from torchgan.layers import SpectralNorm2d
from torchgan.trainer import Trainer

from torchgan_ct import CTDiscriminatorLoss, CTGeneratorLoss

CPU = torch.device("cpu")
ADAM = {"name": torch.optim.Adam, "args": {"lr": 1e-3, "betas": (0.5, 0.999)}}
IMAGES = torch.rand(20, 1, 16, 16, generator=torch.Generator().manual_seed(0)) * 2 - 1
LABELS = torch.arange(20) % 3
G = {"encoding_dims": 6, "out_size": 16, "out_channels": 1, "step_channels": 4}
D = {"in_size": 16, "in_channels": 1, "step_channels": 4}


def create_entry(network, optimizer=ADAM, **arguments):
    return {"name": network, "args": arguments, "optimizer": optimizer}


def create_stock_models(family="DCGAN", **extra):
    return {
        "generator": create_entry(getattr(models, f"{family}Generator"), **G, **extra),
        "discriminator": create_entry(getattr(models, f"{family}Discriminator"), **D, **extra),
    }


def create_ct_losses(**settings):
    return [CTGeneratorLoss(**settings), CTDiscriminatorLoss()]


def create_trainer(networks=None, losses=None, kind=Trainer, seed=0, **settings):
    torch.manual_seed(seed)
    device = {} if "devices" in settings else {"device": CPU}
    return kind(
        networks or create_stock_models(),
        losses or create_ct_losses(),
        **{"epochs": 2} | device | settings,
    )


def create_loader(data=IMAGES, **settings):
    """Two whole batches and a partial one."""
    return DataLoader(TensorDataset(data, LABELS), **settings or {"batch_size": 8})


def copy_state(module):
    return copy.deepcopy(module.state_dict())


def find_changed(module, before):
    """Name the entries that differ from `before`, all of which must be finite."""
    assert all(x.isfinite().all() for x in module.state_dict().values())
    return {name for name, x in module.state_dict().items() if not torch.equal(x, before[name])}


def train(t, data=None):
    """Train, and return what changed in each model."""
    before = {name: copy_state(getattr(t, name)) for name in t.model_names}
    t(data or create_loader())
    return {name: find_changed(getattr(t, name), before[name]) for name in t.model_names}


class Shaped(models.Generator):
    """Generates samples of any shape."""

    def __init__(self, shape=(2,), label_type="none"):
        super().__init__(4, label_type)
        self.num_classes, self.classes = 3, nn.Embedding(3, 4)
        size = torch.Size(shape).numel()
        self.net = nn.Sequential(
            nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, size), nn.Unflatten(1, shape)
        )

    def forward(self, z, labels=None):
        return self.net(z if labels is None else z + 3 * self.classes(labels))


class Spectral(models.Discriminator):
    """A user's own: no `feature_matching`, and its head is registered first."""

    def __init__(self):
        super().__init__(1)
        self.head = SpectralNorm2d(nn.Conv2d(6, 1, 4))
        self.body = nn.Sequential(
            SpectralNorm2d(nn.Conv2d(1, 3, 4, 2, 1)),
            nn.LeakyReLU(0.2, inplace=True),
            nn.utils.spectral_norm(nn.Conv2d(3, 6, 4, 2, 1)),
            nn.LeakyReLU(0.2, inplace=True),
        )

    def forward(self, x):
        return self.head(self.body(x)).flatten()
