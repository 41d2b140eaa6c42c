"""Train a Keras DCGAN with CT, and draw its samples, its costs and its quality.

KERAS_BACKEND picks the backend. A run that was killed resumes from its last epoch.
"""

import csv
import itertools
import re
from pathlib import Path

import keras
import numpy as np
from image_job import create_parser, load_data
from keras import layers

from ct_plugins import plots
from keras_ct import CTLoss, CTModel, SampleGrid, SampleQuality

options = create_parser(__doc__, "out/keras").parse_args()


def load_encoder(name):
    """Return a timm model's backbone, for images in [-1, 1]."""
    import keras_hub

    converter = keras_hub.layers.ImageConverter.from_preset(f"hf://{name}")
    scale = 127.5 * np.array(converter.scale)  # the converter takes values in [0, 255]
    inputs = keras.Input(images.shape[1:])
    x = layers.Concatenate()([inputs] * (3 // channels))
    x = layers.Rescaling(scale.tolist(), (scale + converter.offset).tolist())(x)
    return keras.Model(inputs, keras_hub.models.Backbone.from_preset(f"hf://{name}")(x))


def create_augmentation():
    return keras.Sequential(
        [
            layers.RandomBrightness(0.25, value_range=(-1, 1)),
            layers.RandomContrast(0.5, value_range=(-1, 1)),
            layers.RandomTranslation(0.125, 0.125, "constant", "nearest"),
            layers.RandomErasing(1.0, (0.1, 0.25), fill_value=0, value_range=(-1, 1)),
        ]
    )


keras.utils.set_random_seed(0)
digits = options.data == "digits"
images, reference, sample_count, stride, augments = load_data(options)
count, side, _, channels = images.shape

device, is_mixed = str(keras.ops.zeros(1).device), options.mixed_precision
if is_mixed is None:
    is_mixed = bool(re.search("cuda|gpu", device.lower()))
keras.config.set_dtype_policy("mixed_float16" if is_mixed else "float32")
print(f"Computing on {device}, in {keras.config.dtype_policy().name}.")

# One width for each halving of the resolution, down to 4 x 4.
widths = [options.width << i for i in range(side.bit_length() - 3)]
latent, top = (16, 4 * options.width) if digits else (100, widths[-1])

generator = keras.Sequential(
    [keras.Input((latent,)), layers.Dense(4 * 4 * top), layers.Reshape((4, 4, top))]
)
for width in [2 * options.width, 1] if digits else [*widths[-2::-1], channels]:
    generator.add(layers.BatchNormalization(momentum=0.9))
    generator.add(layers.LeakyReLU(0.2))
    generator.add(layers.Conv2DTranspose(width, 4, strides=2, padding="same"))
generator.add(layers.Activation("tanh", dtype="float32"))

critic = keras.Sequential([keras.Input(images.shape[1:])])
for width in widths:
    critic.add(layers.Conv2D(width, 4, strides=2, padding="same"))
    if width != widths[0]:
        critic.add(layers.BatchNormalization(momentum=0.9))
    critic.add(layers.LeakyReLU(0.2))
critic.add(layers.Flatten())
critic.add(layers.Dense(1))

gan = CTModel(
    generator,
    critic,
    encoder=options.encoder and load_encoder(options.encoder),
    augment=create_augmentation() if augments else None,
)
rate = keras.optimizers.schedules.ExponentialDecay(4e-3, options.steps, 0.85)
adam = keras.optimizers.Adam(rate, beta_1=0.5, use_ema=True)  # fit ends on the averaged weights
gan.compile(optimizer=adam, loss=CTLoss(rho=0.5))
batches = ((images[np.random.randint(count, size=options.batch)],) for _ in itertools.count())
out = Path(options.out)
out.mkdir(parents=True, exist_ok=True)
callbacks = [
    SampleQuality(reference, lambda x: x[:, ::stride, ::stride], samples=sample_count),
    SampleGrid(out / "epochs"),
    keras.callbacks.CSVLogger(out / "log.csv", append=any((out / "backup").glob("*.h5"))),
    keras.callbacks.BackupAndRestore(str(out / "backup")),
]
gan.fit(
    batches,
    epochs=options.epochs,
    steps_per_epoch=options.steps,
    shuffle=False,
    callbacks=callbacks,
)

with open(out / "log.csv") as file:
    epochs = {row["epoch"]: row for row in csv.DictReader(file)}.values()
history = {
    k: [float(row[k]) for row in epochs] for k in ("forward_cost", "backward_cost", "frechet")
}
inside = slice(3, -3) if digits else slice(None)  # leave out the digits' padding
plots.save_grid(gan.generate(100)[:, inside, inside], f"{options.out}/samples.png")
plots.save_costs(history["forward_cost"], history["backward_cost"], f"{options.out}/costs.png")
plots.save_curves({"in pixels": history["frechet"]}, out / "quality.png", "Frechet distance")
gan.save(out / "gan.keras")
generator.save(out / "generator.keras")  # loads with Keras alone
print(f"Wrote samples.png, costs.png, quality.png and generator.keras in {out}")
