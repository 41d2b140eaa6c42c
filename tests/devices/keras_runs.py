"""Short Keras trainings that return their losses and weights.

Each takes `data(convert)`, which makes a data set of `convert(source, real)` batches.
"""

import keras
import numpy as np
from keras import layers

from keras_ct import CTLoss, CTModel

RATE = 0.005  # the game weighs CT by 20, and steps that overshoot magnify rounding errors


def create_network(outputs, inputs=2):
    return keras.Sequential(
        [keras.Input((inputs,)), layers.Dense(5, "tanh"), layers.Dense(outputs)]
    )


def fit(model, data):
    history = model.fit(data, epochs=2, verbose=0, shuffle=False).history
    return [np.array(history["loss"]), *model.get_weights()]


def train_stock_model(data):
    keras.utils.set_random_seed(0)
    model = create_network(2)
    model.compile(keras.optimizers.SGD(0.1), CTLoss())
    return fit(model, data(lambda source, real: (source, real)))


def create_game_run(**settings):
    def run(data):
        keras.utils.set_random_seed(0)
        gan = CTModel(create_network(2), create_network(1))
        gan.compile(keras.optimizers.SGD(RATE), CTLoss(), **settings)
        return fit(gan, data(lambda _, real: (real,)))

    return run


def train_conditional(data):
    """Some of the classes occur once in the global batch."""

    def add_labels(_, real):
        return real, real[:, 0] * 50 // 1 % 9

    keras.utils.set_random_seed(0)
    gan = CTModel(create_network(2, inputs=11), create_network(1), num_classes=9)
    gan.compile(keras.optimizers.SGD(RATE), CTLoss())
    return fit(gan, data(add_labels))


def train_with_encoder(data):
    """The samples are signals of length 2, so the encoder's map gets a head.

    They have two channels. With one, each block's points lie on a line, where some nearly coincide
    and magnify rounding errors.
    """
    keras.utils.set_random_seed(0)
    generator = create_network(4)
    generator.add(layers.Reshape((2, 2)))
    encoder = keras.Sequential([keras.Input((2, 2)), layers.Conv1D(3, 1)], trainable=False)
    gan = CTModel(generator, encoder)
    gan.compile(keras.optimizers.SGD(RATE), CTLoss())
    assert gan.heads.weights
    return fit(gan, data(lambda source, real: (np.stack([source, real], -1),)))


RUNS = {
    "stock": train_stock_model,
    "cooperative": create_game_run(),
    "conditional": train_conditional,
    "encoder": train_with_encoder,
    "own loss": create_game_run(critic_loss="wasserstein", gradient_penalty=1.0, ncritic=2),
}
