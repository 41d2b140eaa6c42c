"""Running a user's discriminator or encoder, and reading it as a `CriticOutput`."""

from .cosine import CosineCritic, wrap_critic
from .group import CriticGroup

__all__ = ["CosineCritic", "CriticGroup", "wrap_critic"]
