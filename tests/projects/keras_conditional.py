from keras.losses import BinaryCrossentropy
from keras.optimizers import Adam

from tests.projects.keras_common import GAN, create_networks, images, one_hot

generator, discriminator = create_networks(classes=3)
gan = GAN(discriminator, generator, latent_dim=5)
gan.compile(Adam(3e-4), Adam(3e-4), loss_fn=BinaryCrossentropy(from_logits=True))
gan.fit(images, one_hot, batch_size=10, epochs=2)
