"""`CosineCritic`: a network as a source of scores and features."""

import inspect
from contextlib import suppress

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ct_plugins.backends import torch_distributed as distributed
from ct_plugins.backends.torch import TORCH
from ct_plugins.critic import inference
from ct_plugins.critic.inference import Activation, LayerCall, Layers, Trace
from ct_plugins.critic.output import (
    DEFAULT_REQUEST,
    CriticOutput,
    CriticRequest,
    FeatureSelection,
    compute_unit_features,
)

from .inputs import takes_real_and_fake
from .pretrained import Preprocessing
from .recording import Recorder, StopForward, list_tensors, record_outputs
from .state import discard_updates, freeze_parameters
from .wrappers import attach_to_outputs, bypass_parallelism, find_modules, unwrap_module


class CosineCritic(nn.Module):
    """Maps (N, ...) samples to the (N, D) unit features of a network.

    With `layers=None`, an encoder gives its output. A discriminator (a network that returns scores
    or takes `feature_matching`) and a pretrained model give their last two stages, and their first
    one averaged over its positions. A network that returns a `CriticOutput` gives its `features`.

    Args:
        net: The network. Further arguments of a call, such as labels, are passed to it.
        layers: The number of final stages to read, or the names of the modules whose outputs to
            read, as in `net.named_modules()`.
        frozen: Whether to keep `net` in eval mode and out of training. None freezes timm,
            torchvision and transformers models.
        size: The height and width to which images are resized for such a model. None is its
            training size.
        value_range: The range of the pixel values passed to such a model.
    """

    def __init__(
        self,
        net: nn.Module,
        layers: Layers = None,
        *,
        frozen: bool | None = None,
        size: int | None = None,
        value_range: tuple[float, float] = (-1.0, 1.0),
    ) -> None:
        super().__init__()
        if not isinstance(net, nn.Module):
            raise TypeError(f"A critic must be a torch.nn.Module. Received: {type(net).__name__}.")
        self.net, self.layers, self.value_range = net, inference.check_layers(layers), value_range
        inner = unwrap_module(net)
        if isinstance(inner, torch.jit.ScriptModule):
            raise ValueError(
                "The critic is scripted or traced, so its layers cannot be recorded. Pass the "
                "module that you gave to torch.jit: it shares its weights with the scripted one."
            )
        self.preprocessing = Preprocessing.from_model(inner)
        if frozen is False and self.preprocessing and self.preprocessing.size is None:
            self.preprocessing = None  # a trunk that is being trained
        if size and not self.preprocessing:
            raise ValueError("size= applies to pretrained models only. Resize inside net.")
        if size and self.preprocessing:
            self.preprocessing = self.preprocessing.with_size(size)
        self._names = self.layers if isinstance(self.layers, tuple) else ()
        self._named_modules = find_modules(inner, self._names)
        self._returns_hidden = "feature_matching" in inspect.signature(inner.forward).parameters
        # The energy of TorchGAN's autoencoding discriminator is not a score, so its code is read.
        is_autoencoder = self._returns_hidden and hasattr(inner, "energy") and not self._names
        self._kwargs = {"feature_matching": True} if is_autoencoder else {}
        self._takes_pair = takes_real_and_fake(inner)
        self._all_modules = list(net.modules())
        self._parallel_wrappers = [
            m for m in self._all_modules if isinstance(m, nn.DataParallel | DistributedDataParallel)
        ]
        self._has_constant_calls: dict[int, bool] = {}  # by batch size
        self._map_indices: dict[tuple[int, ...], list[int]] = {}  # an encoder's, by image shape
        self.frozen = False
        is_default = frozen is None and self.preprocessing is not None
        was_trainable = any(p.requires_grad for p in net.parameters())
        if frozen or is_default:
            self.freeze()
        self.is_frozen_by_default = is_default and was_trainable
        if self.frozen and self.preprocessing:
            self.preprocessing = self.preprocessing.fit_to_model(inner)
        self.feature_set_preprocessing = self.preprocessing

    def freeze(self) -> None:
        """Keep the network in eval mode, and give its parameters no gradient."""
        self.frozen, self.is_frozen_by_default = True, False
        self.net.eval().requires_grad_(False)

    def forward(self, samples: Tensor, *args: Tensor) -> Tensor:
        return compute_unit_features(TORCH, self.read(samples, *args))

    def read(self, *inputs: Tensor, request: CriticRequest = DEFAULT_REQUEST) -> CriticOutput:
        """Run the network on `inputs`, and return its scores and features."""
        if self.frozen and self.net.training:
            self.net.eval()
        reads_maps = request.features is FeatureSelection.ENCODER_MAPS
        if preprocessing := self.feature_set_preprocessing if reads_maps else self.preprocessing:
            inputs = (preprocessing(inputs[0], self.value_range), *inputs[1:])
            can_stop = reads_maps and not self._names and not torch.compiler.is_compiling()
            if can_stop and (maps := self._read_encoder_maps(inputs, preprocessing.has_fixed_size)):
                return CriticOutput([], maps)

        row_count, placeholders = inputs[0].shape[0], []
        if self._takes_pair and len(inputs) == 1:  # its results for the second batch are ignored
            placeholders = [inputs[0].new_zeros(2 if row_count == 1 else 1, *inputs[0].shape[1:])]
        recorder = self._create_recorder(row_count, placeholders)
        trace = self._trace((*inputs, *placeholders), recorder, request)
        if isinstance(trace, CriticOutput):
            output = inference.check_returned_output(trace, row_count, self.layers)
            returned = list_tensors(trace)
        else:
            self._check_recording(recorder, inputs[0], request)
            output, returned = inference.infer_output(TORCH, trace, request), trace.outputs
        return attach_to_outputs(output, returned) if distributed.is_initialized() else output

    def _create_recorder(self, row_count: int, placeholders: list[Tensor]) -> Recorder:
        """Tracking constants is slow, so it stops once a pass has had no calls on them."""
        if torch.compiler.is_compiling() or not (
            placeholders or self._has_constant_calls.get(row_count, True)
        ):
            return Recorder(row_count)
        return Recorder(row_count, constants=placeholders)

    def _check_recording(self, recorder: Recorder, samples: Tensor, request: CriticRequest) -> None:
        if not torch.compiler.is_compiling():
            self._has_constant_calls.setdefault(recorder.row_count, recorder.ignored_count > 0)
        if not (torch.is_grad_enabled() and recorder.has_untracked_layers()):
            return
        if samples.requires_grad or (
            request.trains_critic and any(p.requires_grad for p in self.parameters())
        ):
            raise ValueError(
                "Some of the critic's layers ran without gradients, so they cannot be trained or "
                "read. Pass use_reentrant=False to checkpoint(), and remove no_grad()."
            )

    def run(
        self, samples: Tensor, labels: object, condition: object, request: CriticRequest
    ) -> CriticOutput:
        """Read the network as an encoder, which takes no labels or condition."""
        return self.read(samples, request=CriticRequest(request.features, request.scores))

    def _read_encoder_maps(self, inputs: tuple[Tensor, ...], has_fixed_size: bool) -> list[Tensor]:
        """Run a pretrained encoder up to its last map. Return [] if that needs the whole pass."""
        row_count, shape = len(inputs[0]), tuple(inputs[0].shape[1:])
        if shape not in self._map_indices:
            trace = self._trace(inputs, recorder := Recorder(row_count), DEFAULT_REQUEST)
            maps = inference.select_encoder_maps(trace) if isinstance(trace, Trace) else []
            indices = [recorder.find_call(x.values) for x in maps]
            self._map_indices[shape] = [] if -1 in indices else indices
        if not (indices := self._map_indices[shape]):
            return []
        if not has_fixed_size:  # pooling and BatchNorm are faster so, but a head's view() may fail
            inputs = (inputs[0].contiguous(memory_format=torch.channels_last), *inputs[1:])
        with suppress(StopForward):
            self._trace(inputs, recorder := Recorder(row_count, max(indices) + 1), DEFAULT_REQUEST)
        maps = [
            Activation(recorder.calls[i].input, recorder.calls[i].channel_axis) for i in indices
        ]
        return [inference.to_layout(TORCH, x, 1) for x in maps]

    def _trace(
        self, inputs: tuple[Tensor, ...], recorder: Recorder, request: CriticRequest
    ) -> Trace | CriticOutput:
        freezes = not (request.trains_critic or self.frozen)
        with (
            freeze_parameters(self._all_modules if freezes else ()),
            discard_updates(() if request.updates_state or self.frozen else self._all_modules),
            bypass_parallelism(self._parallel_wrappers, request.synchronizes),
            record_outputs(self._named_modules) as records,
        ):
            recorder.add_constants(self.net.buffers())
            with recorder:
                output = self.net(*inputs, **self._kwargs)
        if isinstance(output, CriticOutput):
            return output
        tensors = [x for x in list_tensors(output) if not recorder.is_constant(x)]
        outputs = _select_per_sample_outputs(tensors, recorder.row_count)
        layers = self._select_named(records) if isinstance(self.layers, tuple) else self.layers
        calls = recorder.calls
        # A recurrent or einsum layer is not recorded. Its output is the input of a single head.
        if len(calls) == 1 and sum(p.ndim > 1 for p in self.net.parameters()) > 1:
            calls = [LayerCall(inputs[0], calls[0].input, calls[0].channel_axis), *calls]
        return Trace(outputs, calls, 1, layers, bool(self.preprocessing), self._returns_hidden)

    def _select_named(self, records: list[tuple[nn.Module, Tensor]]) -> list[Tensor]:
        pairs = list(zip(self._names, self._named_modules, strict=True))
        outputs = {name: y for name, named in pairs for module, y in records if module is named}
        if missing := [name for name in self._names if name not in outputs]:
            raise ValueError(
                f"The critic's layers {missing} did not run. Name layers on its forward path; for "
                "a SpectralNorm2d, name the wrapper and not the convolution inside it."
            )
        return list(outputs.values())


def _select_per_sample_outputs(tensors: list[Tensor], row_count: int) -> list[Tensor]:
    """List the float outputs as (N, ...), undoing a `view(-1)` or the `squeeze` of one sample."""
    outputs = []
    for x in tensors:
        x = x.reshape(1) if x.ndim == 0 else x
        is_flattened = x.numel() == x.shape[0] and x.numel() % row_count == 0
        if x.shape[0] != row_count and (is_flattened or row_count == 1):
            x = x.reshape(row_count, 1, -1)
        if x.shape[0] == row_count and x.is_floating_point():
            outputs.append(x)
    if not outputs:
        raise ValueError(
            f"The critic returned no tensor with a row for each of the {row_count} samples. Return "
            "its scores or features without averaging over the batch."
        )
    return outputs


def wrap_critic(
    critic: nn.Module | None, layers: Layers, resolved_layers: Layers, frozen: bool | None = None
) -> CosineCritic | None:
    """Wrap a bare network. A convolutional encoder's feature sets use the images' own size."""
    inference.check_layers_argument(layers, critic is not None, isinstance(critic, CosineCritic))
    if critic is None:
        return None
    if not isinstance(critic, CosineCritic):
        critic = CosineCritic(critic, resolved_layers, frozen=frozen)
        if critic.preprocessing:
            critic.feature_set_preprocessing = critic.preprocessing.with_size(None)
    elif frozen:
        critic.freeze()
    return critic
