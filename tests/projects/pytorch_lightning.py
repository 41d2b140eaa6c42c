import lightning
import torch
from torch.nn.functional import softplus

from tests.projects.torch_common import create_adam, create_discriminator, create_generator, loader


class GAN(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.generator, self.discriminator = create_generator(), create_discriminator()

    def training_step(self, real):
        optimizer_g, optimizer_d = self.optimizers()
        self.toggle_optimizer(optimizer_g)
        fake = self.generator(torch.randn(len(real), 6, 1, 1))
        g_loss = softplus(-self.discriminator(fake)).mean()
        self.apply_gradient_step(optimizer_g, g_loss)

        self.toggle_optimizer(optimizer_d)
        d_loss = softplus(-self.discriminator(real)).mean()
        d_loss = d_loss + softplus(self.discriminator(fake.detach())).mean()
        self.apply_gradient_step(optimizer_d, d_loss)

    def apply_gradient_step(self, optimizer, loss):
        self.manual_backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        self.untoggle_optimizer(optimizer)

    def configure_optimizers(self):
        return create_adam(self.generator), create_adam(self.discriminator)


model = GAN()
netG, netD = model.generator, model.discriminator
lightning.Trainer(accelerator="cpu", max_epochs=1, logger=False).fit(model, loader)
