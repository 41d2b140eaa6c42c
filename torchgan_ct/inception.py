"""The feature network of the standard Inception FID, from torch-fidelity."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from ct_plugins.extras import require_modules

require_modules("inception", "torch_fidelity")

from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3


def inception(
    output: str | Sequence[str] = "2048",
    weights: str | None = None,
    value_range: tuple[float, float] = (-1.0, 1.0),
    device: str = "cpu",
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a `features` or `classifier` for `SampleQuality` in either adapter.

    It reads grey or colour images with the channels first or last.

    Args:
        output: "2048" for FID, "logits_unbiased" for the Inception score, or several such names,
            whose columns are joined.
        weights: A file of weights. None has torch-fidelity download the standard ones.
        value_range: The range of the pixel values, unless they are uint8.
        device: Where to run the network.
    """
    names = [output] if isinstance(output, str) else list(output)
    network = FeatureExtractorInceptionV3("inception", names, weights).to(device)
    low, high = value_range

    @torch.no_grad()
    def compute_features(batch: np.ndarray) -> np.ndarray:
        images = torch.tensor(batch, device=device)
        images = images[:, None] if images.ndim == 3 else images
        images = images if images.shape[1] in (1, 3) else images.movedim(-1, 1)
        if images.dtype != torch.uint8:
            intensities = (images - low) / (high - low)
            if intensities.max() > 4:
                raise ValueError(
                    f"The images reach {images.max():g}, far outside {value_range}. Pass their "
                    "value_range=, or give them as uint8."
                )
            images = (intensities * 255).round().clamp(0, 255).byte()
        return torch.cat(network(images.expand(-1, 3, -1, -1)), 1).cpu().numpy()

    return compute_features
