"""Learn all of p(y | x) in Keras, where y = sin x, plus 2 with chance 0.3."""

import argparse

import keras
import numpy as np
from keras import layers

from ct_plugins.plots import save_samples
from keras_ct import CTLoss, CTModel

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

keras.utils.set_random_seed(options.seed)
x = np.random.uniform(-3, 3, (9600, 1))
y = np.sin(x) + 2 * (np.random.rand(9600, 1) < 0.3) + 0.1 * np.random.randn(9600, 1)

noise, source = keras.Input((4,)), keras.Input((1,))
net = keras.Sequential([*(layers.Dense(128, "relu") for _ in range(3)), layers.Dense(1)])
model = CTModel(keras.Model([noise, source], net(layers.concatenate([noise, source]))), paired=True)
rate = keras.optimizers.schedules.CosineDecay(4e-3, 150 * options.epochs)
model.compile(keras.optimizers.Adam(rate), CTLoss())
model.fit(x, y, batch_size=64, epochs=options.epochs, verbose=2)

fake = model.generate(len(x), source=x)
print(f"On the upper branch: {np.mean(fake - np.sin(x) > 1):.1%}")
save_samples(
    np.hstack([x, y]), {"p(y | x)": np.hstack([x, fake])}, "out/conditional_distribution.png"
)
