"""A small HiFi-GAN on mono speech: period and scale discriminators, feature matching, batch size 8.

The speech is 8 kHz audio from espeak-ng, which reads Python's licence in four voices.
"""

import subprocess
import sysconfig
from functools import cache
from itertools import pairwise
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
import torch
from scipy.io import wavfile
from scipy.signal import resample_poly
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, l1_loss, leaky_relu, pad
from torch.nn.utils.parametrizations import weight_norm
from transformers.audio_utils import mel_filter_bank

from ct_plugins.metrics import frechet_distance
from torchgan_ct import CriticOutput

from .project import GameFactory, Project, Residual, apply_gradient_step

SAMPLE_RATE, HOP_LENGTH, SEGMENT_LENGTH, MEL_COUNT = 8000, 64, 1920, 32
TEST_SEGMENT_COUNT = 200
MEL_FILTERS = torch.tensor(mel_filter_bank(129, MEL_COUNT, 0, 4000, SAMPLE_RATE, "slaney")).float()


@cache
def load_speech() -> tuple[Tensor, Tensor]:
    """Return the training waveform, and (N, 1, T) test segments of other text."""
    words = Path(sysconfig.get_path("stdlib"), "LICENSE.txt").read_text().split()[:1200]
    train, test = [], []
    for i, voice in enumerate(("en-us", "en+f3", "en-gb+m3", "en-us+f5")):
        text = " ".join(words[300 * i : 300 * (i + 1)]).encode()
        with NamedTemporaryFile(suffix=".wav") as file:
            subprocess.run(["espeak-ng", "-w", file.name, "-v", voice], input=text, check=True)
            rate, samples = wavfile.read(file.name)
        waveform = torch.tensor(resample_poly(samples / 2**15, SAMPLE_RATE, rate)).float()
        test_length = TEST_SEGMENT_COUNT // 4 * SEGMENT_LENGTH
        train.append(waveform[:-test_length])
        test.append(waveform[-test_length:].view(-1, 1, SEGMENT_LENGTH))
    return torch.cat(train), torch.cat(test)


def compute_magnitudes(audio: Tensor, window_length: int) -> Tensor:
    window = torch.hann_window(window_length)
    spectrum = torch.stft(audio[:, 0], window_length, window=window, return_complex=True)
    return (spectrum.real.square() + spectrum.imag.square() + 1e-7).sqrt()


def compute_log_mel(audio: Tensor) -> Tensor:
    return (MEL_FILTERS.T @ compute_magnitudes(audio, 4 * HOP_LENGTH)[..., :-1]).clamp(1e-5).log()


def create_generator() -> nn.Module:
    layers = [weight_norm(nn.Conv1d(MEL_COUNT, 64, 7, 1, 3))]
    for inputs, width in pairwise((64, 32, 16, 8)):
        layers += [nn.LeakyReLU(0.1), weight_norm(nn.ConvTranspose1d(inputs, width, 8, 4, 2))]
        for dilation in (1, 3):
            convolution = nn.Conv1d(width, width, 5, 1, 2 * dilation, dilation)
            layers.append(Residual(nn.LeakyReLU(0.1), weight_norm(convolution)))
    return nn.Sequential(*layers, nn.LeakyReLU(), weight_norm(nn.Conv1d(8, 1, 7, 1, 3)), nn.Tanh())


class Discriminator(nn.Module):
    """Reads the waveform folded by a `period`, or downsampled by a `scale`."""

    def __init__(self, period: int = 1, scale: int = 1) -> None:
        super().__init__()
        self.period, self.scale = period, scale
        size, stride = (5, 3) if period > 1 else (15, 4)
        body = [
            nn.Conv2d(a, b, (size, 1), (stride, 1), (size // 2, 0))
            for a, b in pairwise((1, 8, 16, 32))
        ]
        self.body = nn.ModuleList(map(weight_norm, body))
        self.head = weight_norm(nn.Conv2d(32, 1, (3, 1), 1, (1, 0)))

    def forward(self, audio: Tensor) -> tuple[Tensor, list[Tensor]]:
        x = avg_pool1d(audio, self.scale) if self.scale > 1 else audio
        x = pad(x, (0, -x.shape[-1] % self.period)).view(len(x), 1, -1, self.period)
        maps = [x := leaky_relu(layer(x), 0.1) for layer in self.body]
        return self.head(x).flatten(1), maps


class Vocoder(Project):
    def __init__(self, data: str, create_game: GameFactory) -> None:
        self.generator = create_generator()
        self.critics = nn.ModuleList(
            [*map(Discriminator, (2, 3, 5)), Discriminator(), Discriminator(scale=2)]
        )
        self.optimizers = [
            torch.optim.AdamW(net.parameters(), 2e-4, (0.8, 0.99))
            for net in (self.critics, self.generator)
        ]
        self.game = create_game and create_game()

    def run_critics(self, audio: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        scores, maps = zip(*(critic(audio) for critic in self.critics), strict=True)
        return list(scores), [x for critic_maps in maps for x in critic_maps]

    def train_step(self) -> None:
        waveform = load_speech()[0]
        starts = torch.randint(len(waveform) - SEGMENT_LENGTH, (8, 1, 1))
        real = waveform[starts + torch.arange(SEGMENT_LENGTH)]
        fake = self.generator(mel := compute_log_mel(real))

        (real_scores, _), (fake_scores, _) = map(self.run_critics, (real, fake.detach()))
        pairs = zip(real_scores, fake_scores, strict=True)
        if self.game:
            outputs = {
                "real_output": CriticOutput(real_scores),
                "fake_output": CriticOutput(fake_scores),
            }
            loss = len(self.critics) * self.game.critic_loss(real, fake, **outputs)
        else:
            loss = sum((a - 1).square().mean() + b.square().mean() for a, b in pairs)
        apply_gradient_step(self.optimizers[0], loss)

        (real_scores, real_maps), (fake_scores, fake_maps) = map(self.run_critics, (real, fake))
        if self.game:
            outputs = {
                "real_output": CriticOutput(real_scores),
                "fake_output": CriticOutput(fake_scores),
            }
            loss = len(self.critics) * self.game.generator_loss(real, fake, **outputs)
        else:
            loss = sum((x - 1).square().mean() for x in fake_scores)
        matching = sum(l1_loss(b, a.detach()) for a, b in zip(real_maps, fake_maps, strict=True))
        loss = loss + 2 * matching + 45 * l1_loss(compute_log_mel(fake), mel)
        apply_gradient_step(self.optimizers[1], loss)

    @torch.no_grad()
    def evaluate(self, device: str) -> dict[str, float]:
        """The distances are the log-STFT error at three resolutions, and that of frames as sets."""
        real = load_speech()[1]
        fake = self.generator(mel := compute_log_mel(real))
        spectra = [[compute_magnitudes(x, n).log() for x in (real, fake)] for n in (64, 128, 512)]
        self.preview = torch.cat([x[:30, None, :64, :60] for x in spectra[1]]) / 5 + 0.6
        return {
            "STFT distance": float(np.mean([l1_loss(*pair) for pair in spectra])),
            "spectrum frechet": frechet_distance(*(x.mT.flatten(0, 1) for x in spectra[1])),
            "reconstruction error": float(l1_loss(compute_log_mel(fake), mel)),
        }
