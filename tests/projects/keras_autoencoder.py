import keras
from keras import layers, ops
from keras.optimizers import Adam

from tests.projects.keras_common import create_networks, images


class AdversarialAutoencoder(keras.Model):
    def __init__(self, autoencoder, discriminator):
        super().__init__()
        self.autoencoder, self.discriminator = autoencoder, discriminator

    def compile(self, optimizer, d_optimizer, l1_weight):
        super().compile()
        self.a_optimizer, self.d_optimizer, self.l1_weight = optimizer, d_optimizer, l1_weight

    def train_step(self, data):
        import tensorflow as tf

        x, target = data
        with tf.GradientTape(persistent=True) as tape:
            output = self.autoencoder(x)
            of_real, of_fake = self.discriminator(target), self.discriminator(output)
            loss = self.l1_weight * ops.mean(ops.abs(output - target)) - ops.mean(of_fake)
            d_loss = ops.mean(ops.relu(1 - of_real) + ops.relu(1 + of_fake))
        for value, net, optimizer in (
            (loss, self.autoencoder, self.a_optimizer),
            (d_loss, self.discriminator, self.d_optimizer),
        ):
            optimizer.apply(tape.gradient(value, net.trainable_weights), net.trainable_weights)
        return {"loss": loss}


squeeze = [layers.Conv2D(8, 2, 2), layers.Conv2DTranspose(1, 2, 2)]
autoencoder, discriminator = (
    keras.Sequential([keras.Input((8, 8, 1)), *squeeze]),
    create_networks()[1],
)
gan = AdversarialAutoencoder(autoencoder, discriminator)
gan.compile(Adam(2e-2), Adam(2e-2), l1_weight=100)
history = gan.fit(images, images, batch_size=10, epochs=10).history
