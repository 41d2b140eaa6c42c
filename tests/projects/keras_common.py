"""A GAN class as Keras users write it, on TensorFlow, and small networks for it."""

import keras
import numpy as np
from keras import layers, ops

images = np.random.default_rng(0).uniform(-1, 1, (20, 8, 8, 1)).astype("float32")
one_hot = np.eye(3, dtype="float32")[np.arange(20) % 3]


def create_networks(classes=0, head=None):
    grow = [layers.Dense(64), layers.Reshape((4, 4, 4)), layers.Conv2DTranspose(1, 4, 2, "same")]
    shrink = [layers.Conv2D(4, 4, 2, "same"), layers.LeakyReLU(0.2), layers.Conv2D(6, 4, 2, "same")]
    shrink += [layers.LeakyReLU(0.2), layers.GlobalMaxPooling2D(), layers.Dense(1, head)]
    return (
        keras.Sequential([keras.Input((5 + classes,)), *grow]),
        keras.Sequential([keras.Input((8, 8, 1 + classes)), *shrink]),
    )


class GAN(keras.Model):
    def __init__(self, discriminator, generator, latent_dim, d_steps=1, gp_weight=0):
        super().__init__()
        self.discriminator, self.generator, self.latent_dim = discriminator, generator, latent_dim
        self.d_steps, self.gp_weight, self.seed = d_steps, gp_weight, keras.random.SeedGenerator()

    def compile(self, d_optimizer, g_optimizer, loss_fn):
        super().compile()
        self.d_optimizer, self.g_optimizer, self.loss_fn = d_optimizer, g_optimizer, loss_fn

    def train_step(self, data):
        import tensorflow as tf

        real, labels, _ = keras.utils.unpack_x_y_sample_weight(data)
        labels = real[:, 0, 0, :0] if labels is None else labels

        def generate():
            noise = keras.random.normal((ops.shape(real)[0], self.latent_dim), seed=self.seed)
            return self.generator(ops.concatenate([noise, labels], 1))

        def run_critic(x, target=None):
            scores = self.discriminator(ops.concatenate([x, labels[:, None, None] + 0 * x], -1))
            return scores if target is None else self.loss_fn(0 * scores + target, scores)

        for _ in range(self.d_steps):
            with tf.GradientTape() as tape:
                d_loss = run_critic(real, 1) + run_critic(fake := generate(), 0)
                if self.gp_weight:
                    with tf.GradientTape() as inner:
                        inner.watch(between := (real + fake) / 2)
                        scores = run_critic(between)
                    gradient = ops.sqrt(ops.sum(inner.gradient(scores, between) ** 2, (1, 2, 3)))
                    d_loss += self.gp_weight * ops.mean((gradient - 1) ** 2)
            weights = self.discriminator.trainable_weights
            self.d_optimizer.apply(tape.gradient(d_loss, weights), weights)
        with tf.GradientTape() as tape:
            g_loss = run_critic(generate(), 1)
        weights = self.generator.trainable_weights
        self.g_optimizer.apply(tape.gradient(g_loss, weights), weights)
        return {"d_loss": d_loss, "g_loss": g_loss}
