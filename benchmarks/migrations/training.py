"""Timing and training one project under one loss."""

import random
from functools import partial

import torch

from ct_plugins.plots import save_grid
from torchgan_ct import CTGame

from ..common import OUTPUT_DIRECTORY, Settings, time_interleaved
from .cyclegan import CycleGAN
from .dcgan import DCGAN
from .pix2pix import Pix2Pix
from .sngan import SNGAN
from .vocoder import Vocoder
from .vqgan import VQGAN

PROJECTS = {  # each with the GAN's number of steps
    "DCGAN": (DCGAN, 900),
    "SNGAN": (SNGAN, 250),
    "pix2pix, batch 1": (partial(Pix2Pix, batch_size=1), 3500),
    "pix2pix, batch 4": (partial(Pix2Pix, batch_size=4), 2500),
    "CycleGAN": (CycleGAN, 1600),
    "VQGAN": (VQGAN, 1200),
    "vocoder": (Vocoder, 600),
}
LOSSES = {"GAN": None, "CT": CTGame}
DISTANCES = ("classifier frechet", "DINOv2 frechet", "STFT distance", "spectrum frechet")


def measure_step_times(name: str, data: str) -> Settings:
    torch.set_num_threads(1)
    projects = {loss: PROJECTS[name][0](data, create_game) for loss, create_game in LOSSES.items()}
    for project in projects.values():
        project.warm_up()
    return time_interleaved({loss: project.train_step for loss, project in projects.items()}, 6)


def train_project(name: str, data: str, loss: str, steps: int, device: str, seed: int) -> Settings:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    random.seed(seed)
    project = PROJECTS[name][0](data, LOSSES[loss])
    project.warm_up()
    for _ in range(steps):
        project.train_step()
    scores = project.evaluate(device)
    save_grid(project.preview, OUTPUT_DIRECTORY / f"{name} {loss} {steps} {seed}.png")
    return scores
