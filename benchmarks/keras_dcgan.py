"""TorchGAN's DCGAN rebuilt in Keras, and a hand-written GAN step for it on each backend."""

from collections.abc import Callable
from typing import Any

import keras
from keras import layers, ops

from keras_ct import CTLoss, CTModel


def create_networks(width: int = 16) -> tuple[keras.Model, keras.Model]:
    def create_convolution(
        kind: Any, filters: int, stride: int, padding: str, bias: bool
    ) -> keras.Layer:
        start = keras.initializers.VarianceScaling(2, distribution="untruncated_normal")
        return kind(filters, 4, stride, padding, use_bias=bias, kernel_initializer=start)

    def create_block(
        kind: Any, filters: int, stride: int = 2, padding: str = "same"
    ) -> list[keras.Layer]:
        normalise = layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
        return [
            create_convolution(kind, filters, stride, padding, False),
            normalise,
            layers.LeakyReLU(0.2),
        ]

    up, down = layers.Conv2DTranspose, layers.Conv2D
    generator = [
        keras.Input((100,)),
        layers.Reshape((1, 1, 100)),
        *create_block(up, 4 * width, 1, "valid"),
    ]
    generator += [
        *create_block(up, 2 * width),
        *create_block(up, width),
        create_convolution(up, 1, 2, "same", True),
    ]
    critic = [
        keras.Input((32, 32, 1)),
        create_convolution(down, width, 2, "same", True),
        layers.LeakyReLU(0.2),
    ]
    critic += [
        *create_block(down, 2 * width),
        *create_block(down, 4 * width),
        create_convolution(down, 1, 1, "valid", False),
    ]
    return keras.Sequential([*generator, layers.Activation("tanh")]), keras.Sequential(critic)


def create_adam(lr: float = 2e-3) -> keras.Optimizer:
    return keras.optimizers.Adam(lr, 0.5, epsilon=1e-8)


def create_ct_model(width: int = 16, lr: float = 2e-3) -> CTModel:
    gan = CTModel(*create_networks(width))
    gan.compile(create_adam(lr), CTLoss())
    return gan


def create_gan_step(width: int) -> Callable[[Any], Any]:
    """Return a non-saturating GAN step, compiled as `fit` compiles by default on a CPU."""
    generator, critic = nets = create_networks(width)
    optimizers, seed = (create_adam(), create_adam()), keras.random.SeedGenerator(0)
    for optimizer, net in zip(optimizers, nets, strict=True):
        optimizer.build(net.trainable_variables)

    def compute_loss(player: int, real: Any) -> Any:
        fake = generator(keras.random.normal((real.shape[0], 100), seed=seed), training=True)
        if player == 0:
            return ops.mean(ops.softplus(-critic(fake, training=True)))
        real_output, fake_output = (
            critic(x, training=True) for x in (real, ops.stop_gradient(fake))
        )
        return ops.mean(ops.softplus(-real_output) + ops.softplus(fake_output))

    if keras.backend.backend() == "torch":
        import torch

        def run_eager_step(real: Any) -> None:
            for player, net in enumerate(nets):
                values = [v.value for v in net.trainable_variables]
                optimizers[player].apply(torch.autograd.grad(compute_loss(player, real), values))

        return run_eager_step

    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        @tf.function(autograph=False)
        def run_graph_step(real: Any) -> Any:
            for player, net in enumerate(nets):
                with tf.GradientTape() as tape:
                    value = compute_loss(player, real)
                optimizers[player].apply(tape.gradient(value, net.trainable_variables))
            return value

        return lambda real: run_graph_step(real).numpy()

    import jax

    variables = [seed.state, *(v for part in (*nets, *optimizers) for v in part.variables)]

    def run_pure_step(values: Any, real: Any) -> Any:
        for player, net in enumerate(nets):
            player_variables = net.trainable_variables

            def compute_value(
                trained: Any,
                player: int = player,
                player_variables: Any = player_variables,
                values: Any = values,
            ) -> Any:
                mapping = [
                    *zip(variables, values, strict=True),
                    *zip(player_variables, trained, strict=True),
                ]
                with keras.StatelessScope(mapping) as scope:
                    return compute_loss(player, real), [
                        scope.get_current_value(v) for v in variables
                    ]

            current = dict(zip(map(id, variables), values, strict=True))
            gradients, values = jax.grad(compute_value, has_aux=True)(
                [current[id(v)] for v in player_variables]
            )
            with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
                optimizers[player].apply(gradients)
            values = [scope.get_current_value(v) for v in variables]
        return values

    state, compiled = [v.value for v in variables], jax.jit(run_pure_step, donate_argnums=0)

    def step(real: Any) -> None:
        state[:] = jax.block_until_ready(compiled(state, real))

    return step
