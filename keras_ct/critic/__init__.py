"""Running a user's discriminator or encoder, and reading it as a `CriticOutput`."""

from .cosine import CosineCritic, get_channel_axis, wrap_frozen_critic

__all__ = ["CosineCritic", "get_channel_axis", "wrap_frozen_critic"]
