"""Train TorchGAN's DCGAN with CT, and draw its samples, its costs and its quality."""

import timm
import torch
from augmentation import create_augmentation
from image_job import create_parser, load_data
from torch.utils.data import DataLoader, RandomSampler
from torchgan.models import DCGANDiscriminator, DCGANGenerator
from torchgan.trainer import Trainer
from tqdm import tqdm

from ct_plugins import plots
from torchgan_ct import CTDiscriminatorLoss, CTGeneratorLoss, SampleQuality, resume

parser = create_parser(__doc__, "out/torchgan")
parser.add_argument("--resume", action="store_true", help="continue from the last saved epoch")
options = parser.parse_args()


class LoaderWithProgress(DataLoader):
    def __iter__(self):
        return iter(tqdm(super().__iter__(), total=len(self)))


def load_batch(indices):
    return torch.from_numpy(images[indices]).movedim(-1, 1).contiguous()


torch.manual_seed(0)
digits = options.data == "digits"
images, reference, sample_count, stride, augments = load_data(options)
count, side, _, channels = images.shape
sampler = RandomSampler(range(count), num_samples=options.batch * options.steps)
loader = LoaderWithProgress(range(count), options.batch, sampler=sampler, collate_fn=load_batch)

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
is_mixed = options.mixed_precision
if is_mixed is None:  # TorchGAN has no loss scaling, which float16 would need
    is_mixed = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
print(f"Computing on {device}, in {'mixed bfloat16' if is_mixed else 'float32'}.")

latent, width = (16, 2 * options.width) if digits else (100, options.width)
decay = {"name": torch.optim.lr_scheduler.ExponentialLR, "args": {"gamma": 0.85}}
adam = {"name": torch.optim.Adam, "args": {"lr": 4e-3, "betas": (0.5, 0.999)}, "scheduler": decay}
models = {
    "generator": {
        "name": DCGANGenerator,
        "args": {
            "encoding_dims": latent,
            "out_size": side,
            "out_channels": channels,
            "step_channels": width,
        },
        "optimizer": adam,
    },
    "discriminator": {
        "name": DCGANDiscriminator,
        "args": {"in_size": side, "in_channels": channels, "step_channels": options.width},
        "optimizer": adam,
    },
}
loss = CTGeneratorLoss(
    rho=0.5,
    average=0.99,
    encoder=options.encoder and timm.create_model(f"hf-hub:{options.encoder}", pretrained=True),
    augment=create_augmentation() if augments else None,
)
trainer = Trainer(
    models,
    [loss, CTDiscriminatorLoss()],
    metrics_list=[
        SampleQuality(reference, lambda x: x[..., ::stride, ::stride], samples=sample_count)
    ],
    device=device,
    epochs=options.epochs,
    checkpoints=f"{options.out}/model/gan",
    recon=f"{options.out}/epochs",
    log_dir=f"{options.out}/logs",
)
if options.resume:
    resume(trainer)
with torch.autocast(device.type, torch.bfloat16, enabled=is_mixed):
    trainer(loader)

generator, noise = loss.averaged_generator.cpu(), torch.randn(100, latent)
samples = generator(noise).detach()
inside = slice(3, -3) if digits else slice(None)  # leave out the digits' padding
plots.save_grid(samples[..., inside, inside], f"{options.out}/samples.png")
plots.save_costs(loss.history["forward"], loss.history["backward"], f"{options.out}/costs.png")
quality = {"in pixels": trainer.logger.get_metric_viz().logs["frechet"]}
plots.save_curves(quality, f"{options.out}/quality.png", "Frechet distance")
program = torch.export.export(generator, (noise,), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
torch.export.save(program, f"{options.out}/generator.pt2")  # torch.export.load(...).module()
state = {"args": models["generator"]["args"], "weights": generator.state_dict()}
torch.save(state, f"{options.out}/generator.pt")  # for generate.py
print(f"Wrote samples.png, costs.png, quality.png, generator.pt and .pt2 in {options.out}")
