from torch.nn.functional import l1_loss, relu

from tests.projects.torch_common import create_adam, create_discriminator, create_translator, loader

autoencoder, netD = create_translator(), create_discriminator()
optimizer, optimizerD = create_adam(autoencoder), create_adam(netD)

for x in loader:
    output = autoencoder(x)
    optimizer.zero_grad()
    adversarial = -netD(output).mean()
    (l1_loss(output, x) + 0.1 * adversarial).backward()
    optimizer.step()

    optimizerD.zero_grad()
    errD = (relu(1 - netD(x)) + relu(1 + netD(output.detach()))).mean()
    errD.backward()
    optimizerD.step()
