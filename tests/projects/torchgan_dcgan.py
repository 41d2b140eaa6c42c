from torchgan.losses import MinimaxDiscriminatorLoss, MinimaxGeneratorLoss
from torchgan.trainer import Trainer

from tests.torch_adapter.nets import CPU, create_loader, create_stock_models

models = create_stock_models("DCGAN")
losses = [MinimaxGeneratorLoss(), MinimaxDiscriminatorLoss()]
trainer = Trainer(models, losses, device=CPU, epochs=2)
trainer(create_loader())
