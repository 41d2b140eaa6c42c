"""Replacements for the broken parts of TorchGAN, applied to each trainer with a CT loss."""
