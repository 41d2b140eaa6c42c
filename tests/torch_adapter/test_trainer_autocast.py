"""A TorchGAN trainer that runs inside one autocast context."""

import torch
from torch.nn.functional import conv_transpose2d

from . import nets


def test_each_step_uses_the_updated_weights():
    trainer, is_current = nets.create_trainer(epochs=1), []

    def compare_with_uncached(layer, inputs, output):
        weight = layer.weight.detach()  # autocast caches the casts of parameters only
        expected = conv_transpose2d(inputs[0], weight, layer.bias, layer.stride, layer.padding)
        is_current.append(output.dtype == torch.bfloat16 and torch.equal(output, expected))

    trainer.generator.model[0][0].register_forward_hook(compare_with_uncached)
    with torch.autocast("cpu", torch.bfloat16):
        trainer(nets.create_loader())
    assert len(is_current) >= 3 and all(is_current)
