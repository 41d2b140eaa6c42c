"""Image data and the two evaluation networks. No loss trains against these networks."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ct_plugins.datasets import ImageFolder, fashion_mnist
from ct_plugins.metrics import QualityMeter
from torchgan_ct.critic.pretrained import Preprocessing

from .common import OUTPUT_DIRECTORY

SAMPLE_COUNT = 2500


@cache
def load_images(data: str, split: str, size: int = 32) -> tuple[Tensor, Tensor]:
    """Return the "train" or "test" images and labels of "fashion" or <data>/<split>/<class>/."""
    path = OUTPUT_DIRECTORY / f"{Path(data).name} {split} {size}.npz"
    if not path.exists():
        if data == "fashion":
            if size != 32:
                raise ValueError(f"Fashion-MNIST has 32 pixels. Omit size={size}.")
            x, y = fashion_mnist(part="train" if split == "train" else "t10k")
        else:
            dataset = ImageFolder(f"{data}/{split}", size)
            order = np.random.default_rng(0).permutation(len(dataset))
            x = np.stack([dataset[i] for i in order])
            y = np.unique([p.parent.name for p in dataset.paths], return_inverse=True)[1][order]
        OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
        np.savez(path, x=((x + 1) * 127.5).round().astype(np.uint8), y=y)
    stored = np.load(path)
    images = torch.from_numpy(stored["x"]).permute(0, 3, 1, 2) / 127.5 - 1
    return images.clone(memory_format=torch.contiguous_format), torch.from_numpy(stored["y"])


@cache
def load_classifier(data: str) -> nn.Sequential:
    """Three strided convolutions and a 128-wide layer, trained once on the training labels."""
    path, (x, y) = OUTPUT_DIRECTORY / f"{Path(data).name} classifier.pt", load_images(data, "train")
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(0)
        layers: list[nn.Module] = []
        for inputs, outputs in ((x.shape[1], 32), (32, 64), (64, 64)):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.ReLU()]
        net = nn.Sequential(
            *layers, nn.Flatten(), nn.Linear(1024, 128), nn.ReLU(), nn.Linear(128, 10)
        )
        if not path.exists():
            optimizer = torch.optim.Adam(net.parameters(), 2e-3)
            for rows in torch.randint(len(x), (1500, 128)):
                optimizer.zero_grad()
                functional.cross_entropy(net(x[rows]), y[rows]).backward()
                optimizer.step()
            torch.save(net.state_dict(), path)
    net.load_state_dict(torch.load(path, weights_only=True))
    return net.requires_grad_(False)


@cache
def create_meters(data: str, device: str, sample_count: int, size: int) -> dict[str, QualityMeter]:
    """Compare with test images, in the classifier's features and in DINOv2's at 70 pixels."""
    from transformers import AutoModel

    dino = AutoModel.from_pretrained("facebook/dinov2-small").to(device).eval()
    classifier, preprocess = load_classifier(data)[:-1], Preprocessing((70, 70))

    @torch.no_grad()
    def compute_dino_features(batch: np.ndarray) -> Tensor:
        return dino(preprocess(torch.tensor(batch, device=device), (-1, 1))).pooler_output.cpu()

    def compute_classifier_features(batch: np.ndarray) -> Tensor:
        return classifier(functional.adaptive_avg_pool2d(torch.tensor(batch), 32))

    real = load_images(data, "test", size)[0][:sample_count]
    return {
        "classifier": QualityMeter(real, compute_classifier_features),
        "DINOv2": QualityMeter(real, compute_dino_features),
    }


def score_images(fake: Tensor, data: str, device: str) -> dict[str, float]:
    """Return the Frechet distance, precision and recall under both evaluation networks."""
    return {
        f"{network} {name}": value
        for network, meter in create_meters(data, device, len(fake), fake.shape[-1]).items()
        for name, value in meter(fake.nan_to_num()).items()
    }


def compute_distance_ratio(fake: Tensor, training_images: Tensor, data: str) -> float:
    """Return the fakes' median distance to 500 training images, over that to 500 test images.

    The ratio is 1 for new images and 0 for copies.
    """
    test_images = load_images(data, "test", fake.shape[-1])[0]
    sets = training_images[:500], test_images[:500].to(fake.device)
    train, test = (torch.cdist(fake.flatten(1), x.flatten(1)).amin(1).median() for x in sets)
    return float(train / test)
