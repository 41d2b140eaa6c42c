"""CT-DCGAN and CT-SNGAN on any directory of images, such as CIFAR-10, CelebA or an LSUN export.

`--method published` is the authors' recipe: batches of 256, Adam(2e-4, betas 0 and 0.9), five
generator steps and one critic step on each batch, and a spectrally normalised 256-wide last layer.

`--fid 50000` ends with the standard protocol: the FID of so many samples against the directory's
images, and their Inception score over ten splits.
"""

import argparse

import numpy as np
import torch
from networks import Critic, ResidualGenerator
from torch.utils.data import DataLoader
from torchgan.models import DCGANGenerator
from torchgan.trainer import Trainer

from ct_plugins.datasets import ImageFolder
from ct_plugins.metrics import frechet_distance, inception_score
from torchgan_ct import CosineCritic, CTDiscriminatorLoss, CTGeneratorLoss, SampleQuality, resume


def collate_images(images):
    return torch.stack([torch.from_numpy(image) for image in images]).movedim(-1, 1).contiguous()


@torch.no_grad()
def compute_standard_scores(generator, images, count, weights, device):
    from torchgan_ct.inception import inception

    run = inception(("2048", "logits_unbiased"), weights, device=device)
    real = np.concatenate([run(x.numpy())[:, :2048] for x in DataLoader(images, 100)])
    noise = torch.randn(count, generator.encoding_dims, device=device)
    both = np.concatenate([run(generator.eval()(z).cpu().numpy()) for z in noise.split(100)])
    fake, classes = np.split(both, [2048], 1)
    return {"FID": frechet_distance(real, fake), "Inception score": inception_score(classes)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--model", choices=["dcgan", "sngan"], default="dcgan")
    parser.add_argument("--method", choices=["default", "published"], default="default")
    parser.add_argument("--size", type=int, choices=[32, 64], default=32)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--out", default="out/colour")
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--score", action="store_true", help="evaluate each epoch with a ResNet")
    parser.add_argument("--fid", type=int, metavar="SAMPLES")
    parser.add_argument("--inception-weights", help="a file; by default they are downloaded")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    size, width, published = options.size, options.width, options.method == "published"

    torch.manual_seed(0)
    rates = {"lr": 2e-4, "betas": (0.0, 0.9)} if published else {"lr": 2e-3, "betas": (0.5, 0.999)}
    adam = {"name": torch.optim.Adam, "args": rates}
    generators = {
        "dcgan": lambda: DCGANGenerator(128, size, 3, width),
        "sngan": lambda: ResidualGenerator(size, width),
    }
    models = {
        "generator": {"name": generators[options.model], "optimizer": adam},
        "discriminator": {
            "name": lambda: Critic(options.model, size, width, 256 if published else 1),
            "optimizer": adam,
        },
    }
    images, metrics = ImageFolder(options.directory, size), None
    if options.score:
        import timm

        resnet = timm.create_model("resnet18.a1_in1k", pretrained=True)
        real = collate_images([images[i] for i in torch.randperm(len(images))[:1000]])
        metrics = [SampleQuality(real, CosineCritic(resnet, "global_pool", size=64), samples=1000)]
    trainer = Trainer(
        models,
        [
            CTGeneratorLoss.paper() if published else CTGeneratorLoss(),
            CTDiscriminatorLoss(),
        ],
        metrics_list=metrics,
        device=torch.device(device),
        ncritic=-5 if published else 1,
        epochs=options.epochs,
        sample_size=64,
        checkpoints=f"{options.out}/model/gan",
        recon=options.out,
        log_dir=f"{options.out}/logs",
    )
    if options.resume:
        resume(trainer)
    trainer(DataLoader(images, 256 if published else 64, shuffle=True, collate_fn=collate_images))
    if options.fid:
        weights = options.inception_weights
        print(
            scores := compute_standard_scores(
                trainer.generator, images, options.fid, weights, device
            )
        )
