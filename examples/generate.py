"""Write separate PNG files from the generator that train_torchgan.py or train_keras.py saved."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("generator", type=Path, help="generator.pt or generator.keras")
parser.add_argument("--count", type=int, default=100)
parser.add_argument("--out", type=Path, default="out/images")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
if not options.generator.is_file() or options.generator.suffix not in (".pt", ".keras"):
    parser.error(f"{options.generator} is not a .pt or a .keras file.")
if any(options.out.glob("*.png")):
    parser.error(f"{options.out} already has images. Set --out to another directory.")

if options.generator.suffix == ".keras":
    import keras

    model = keras.saving.load_model(options.generator)
    latent_size, generate = model.inputs[0].shape[1], model.predict_on_batch
else:
    import torch
    from torchgan.models import DCGANGenerator

    state = torch.load(options.generator, weights_only=True)
    module = DCGANGenerator(**state["args"]).eval()
    module.load_state_dict(state["weights"])
    latent_size = module.encoding_dims

    def generate(noise):
        return module(torch.from_numpy(noise)).movedim(1, -1).detach().numpy()


options.out.mkdir(parents=True, exist_ok=True)
rng = np.random.default_rng(options.seed)
for start in range(0, options.count, 64):
    images = generate(rng.standard_normal((64, latent_size), np.float32))[: options.count - start]
    for index, pixels in enumerate(((images + 1) * 127.5).round().astype(np.uint8), start):
        Image.fromarray(pixels.squeeze()).save(options.out / f"{index:06}.png")
print(f"Wrote {options.count} images to {options.out}")
