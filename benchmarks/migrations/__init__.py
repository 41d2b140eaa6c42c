"""Six GAN projects at their usual settings. Each `if self.game` is the documented diff."""
