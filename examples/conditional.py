"""Train TorchGAN's conditional GAN with CT, and check that it draws the requested class."""

import argparse

import torch
from sklearn.neighbors import KNeighborsClassifier
from torch.utils.data import DataLoader, TensorDataset
from torchgan.models import ConditionalGANDiscriminator, ConditionalGANGenerator
from torchgan.trainer import Trainer

from ct_plugins import datasets, plots
from torchgan_ct import CTDiscriminatorLoss, CTGeneratorLoss

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", choices=["digits", "fashion"], default="fashion")
parser.add_argument("--epochs", type=int, default=3)
options = parser.parse_args()

torch.manual_seed(0)
images, labels = datasets.digits() if options.data == "digits" else datasets.fashion_mnist()
data = TensorDataset(torch.tensor(images).movedim(-1, 1), torch.tensor(labels))
adam = {"name": torch.optim.Adam, "args": {"lr": 2e-3, "betas": (0.5, 0.999)}}
shared, side = {"num_classes": 10, "step_channels": 16}, images.shape[1]
models = {
    "generator": {
        "name": ConditionalGANGenerator,
        "args": shared | {"out_size": side, "out_channels": 1},
        "optimizer": adam,
    },
    "discriminator": {
        "name": ConditionalGANDiscriminator,
        "args": shared | {"in_size": side, "in_channels": 1},
        "optimizer": adam,
    },
}
trainer = Trainer(
    models,
    [CTGeneratorLoss(), CTDiscriminatorLoss()],
    device=torch.device("cpu"),
    epochs=options.epochs,
    checkpoints="out/conditional/model/gan",
    recon="out/conditional",
    log_dir="out/conditional/logs",
)
trainer(DataLoader(data, 64, shuffle=True))

requested = torch.arange(1000) % 10
fake = trainer.generator(torch.randn(1000, 100), requested).detach()
plots.save_grid(fake[:60], "out/conditional/samples.png")  # a column for each class
rows = images.reshape(len(images), -1)
classifier = KNeighborsClassifier().fit(rows[1000:], labels[1000:])
print(f"Classified as requested: {classifier.score(fake.flatten(1), requested):.1%}")
print(f"Accuracy on held-out real images: {classifier.score(rows[:1000], labels[:1000]):.1%}")
