"""Sample quality as a TorchGAN metric."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torchgan.logging import Logger
from torchgan.metrics import EvaluationMetric

from ct_plugins.backends.ops import Array
from ct_plugins.backends.torch import fork_seeded_rng

from .networks import sample_generator_inputs
from .patches.logs import select_generator

Network = Callable[[Array], Array] | None


def _wrap_module(network: Network) -> Network:
    """Let a torch module read NumPy batches, in eval mode and without gradients."""
    if not isinstance(network, nn.Module):
        return network

    @torch.no_grad()
    def apply(batch: np.ndarray) -> np.ndarray:
        like = next(network.parameters(), torch.zeros(()))
        return network.eval()(torch.tensor(batch).to(like)).float().cpu().numpy()

    return apply


class SampleQuality(EvaluationMetric):
    """Scores the generator after each epoch, on the same noise each time.

    Every score is logged under its own name. The metric's own value is the Frechet distance, or
    the number of modes for a mixture.

    Args:
        real, features, classifier: As in `ct_plugins.metrics.QualityMeter`. The two networks may
            be torch modules.
        samples: How many samples to generate.
    """

    def __init__(
        self, real: Array, features: Network = None, classifier: Network = None, samples: int = 5000
    ) -> None:
        from ct_plugins.metrics import QualityMeter

        super().__init__()
        self.meter = QualityMeter(real, _wrap_module(features), _wrap_module(classifier))
        self.samples = samples
        self.scores: dict[str, float] = {}

    def preprocess(self, x: Tensor) -> np.ndarray:
        return x.detach().float().cpu().numpy()

    def calculate_score(self, x: np.ndarray) -> float:
        self.scores = self.meter(x)
        return next(iter(self.scores.values()))

    @torch.no_grad()
    def metric_ops(
        self,
        generator: nn.Module,
        device: torch.device | str,
        logger: Logger = None,
        losses: dict[str, nn.Module] | None = None,
    ) -> float:
        device, generator = torch.device(device), select_generator(losses or {}, generator)
        with fork_seeded_rng(0, device):
            inputs = sample_generator_inputs(generator, self.samples, device, None)
        batches = zip(*(x.split(self.meter.batch_size) for x in inputs), strict=True)
        value = self(torch.cat([generator(*batch).cpu() for batch in batches]))
        for name, score in self.scores.items() if logger else ():
            logger.get_metric_viz().logs.setdefault(name, []).append(score)
        return value
