from keras import ops
from keras.optimizers import Adam

from tests.projects.keras_common import GAN, create_networks, images


def wasserstein_loss(targets, scores):
    return ops.mean((1 - 2 * targets) * scores)


generator, discriminator = create_networks()
gan = GAN(discriminator, generator, latent_dim=5, d_steps=3, gp_weight=10)
gan.compile(d_optimizer=Adam(2e-4, 0.5), g_optimizer=Adam(2e-4, 0.5), loss_fn=wasserstein_loss)
gan.fit(images, batch_size=10, epochs=2)
