from keras.losses import BinaryCrossentropy
from keras.optimizers import Adam

from tests.projects.keras_common import GAN, create_networks, images

generator, discriminator = create_networks(head="sigmoid")
gan = GAN(discriminator, generator, latent_dim=5)
gan.compile(d_optimizer=Adam(2e-4), g_optimizer=Adam(2e-4), loss_fn=BinaryCrossentropy())
gan.fit(images, batch_size=10, epochs=2)
