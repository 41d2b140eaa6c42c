import keras
import tensorflow as tf
from keras import layers, ops

from tests.projects.keras_common import images


def create_translator():
    body = [layers.Conv2D(4, 3, padding="same", activation="relu"), layers.Conv2D(1, 1)]
    return keras.Sequential([keras.Input((8, 8, 1)), *body])


def create_patch_discriminator():
    body = [layers.Conv2D(8, 3), layers.LeakyReLU(0.2), layers.Conv2D(1, 3)]
    return keras.Sequential([keras.Input((8, 8, 1)), *body])


class CycleGAN(keras.Model):
    def __init__(self):
        super().__init__()
        self.translators = [create_translator(), create_translator()]
        self.critics = [create_patch_discriminator(), create_patch_discriminator()]

    def compile(self):
        super().compile()
        self.g_optimizer, self.d_optimizer = keras.optimizers.Adam(), keras.optimizers.Adam()

    def train_step(self, pair):
        g_loss = d_loss = 0
        with tf.GradientTape(persistent=True) as tape:
            for i, (source, target) in enumerate((pair, pair[::-1])):
                fake, critic = self.translators[i](source), self.critics[i]
                g_loss += ops.mean((critic(fake) - 1) ** 2)
                g_loss += 10 * ops.mean(ops.abs(self.translators[1 - i](fake) - source))
                d_loss += ops.mean((critic(target) - 1) ** 2 + critic(fake) ** 2)
        g_weights = [w for part in self.translators for w in part.trainable_weights]
        d_weights = [w for part in self.critics for w in part.trainable_weights]
        self.g_optimizer.apply(tape.gradient(g_loss, g_weights), g_weights)
        self.d_optimizer.apply(tape.gradient(d_loss, d_weights), d_weights)
        return {"g_loss": g_loss, "d_loss": d_loss}


gan = CycleGAN()
gan.compile()
gan.fit(images[:4], images[4:8] / 2, batch_size=1, epochs=2)
