from torchgan.losses import LeastSquaresDiscriminatorLoss, LeastSquaresGeneratorLoss
from torchgan.trainer import Trainer

from tests.torch_adapter.nets import CPU, create_loader, create_stock_models

models = create_stock_models("ConditionalGAN", num_classes=3)
losses = [LeastSquaresGeneratorLoss(), LeastSquaresDiscriminatorLoss()]
trainer = Trainer(models, losses, device=CPU, epochs=2)
trainer(create_loader())
