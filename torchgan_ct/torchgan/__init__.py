"""The TorchGAN integration: losses, a metric, and patches to the trainer."""

from .critic_losses import CTDiscriminatorLoss, MMDDiscriminatorLoss
from .generator_loss import CTGeneratorLoss
from .metric import SampleQuality
from .patches.trainer import repair, resume

__all__ = [
    "CTDiscriminatorLoss",
    "CTGeneratorLoss",
    "MMDDiscriminatorLoss",
    "SampleQuality",
    "repair",
    "resume",
]
