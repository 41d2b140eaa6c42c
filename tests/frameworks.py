"""A common interface to the adapters, so that a test of the maths runs on all of them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]
EAGER_SHAPES = {(6, 3), (6, 4), (8, 3)}


def run_python(*arguments, check=True, **environment):
    """Run a fresh interpreter in the current directory, with the checkout importable."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not check or result.returncode == 0, result.stdout[-3000:] + result.stderr[-6000:]
    return result


class TorchFramework:
    compiles_by_default = False

    def __init__(self):
        import torch

        import torchgan_ct

        self.torch, self.package = torch, torchgan_ct

    def to_tensor(self, x, dtype="float32"):
        return self.torch.tensor(np.asarray(x)).to(getattr(self.torch, dtype))

    def to_numpy(self, x):
        return x.detach().double().numpy()

    def run(self, function, *inputs):
        return function(*map(self.to_tensor, inputs))

    def create_critic(self, kernel):
        layer = self.torch.nn.Linear(*kernel.shape, bias=False)
        layer.weight.data = self.to_tensor(kernel.T)
        return self.torch.nn.Sequential(layer, self.torch.nn.Tanh())

    def differentiate(self, function, *inputs, compiled=False, fullgraph=True):
        inputs = [x.clone().requires_grad_() for x in inputs]
        if compiled:
            from torch._dynamo.testing import CompileCounterWithBackend

            self.torch.compiler.reset()
            backend = CompileCounterWithBackend("aot_eager")
            function = self.torch.compile(function, fullgraph=fullgraph, backend=backend)
        value = function(*inputs)
        assert not compiled or backend.op_count > 20
        gradients = self.torch.autograd.grad(value, inputs)
        return value.item(), [self.to_numpy(g) for g in gradients]

    def compute_gradients(self, ct, real, fake, *extra):
        """Return the objective and its gradient for "real", "fake", "critic" and each weight."""
        inputs = {
            "real": self.to_tensor(real).requires_grad_(),
            "fake": self.to_tensor(fake).requires_grad_(),
        }
        value = ct.terms(*inputs.values(), *extra).value
        inputs |= {name: getattr(ct.navigator, name) for name in ct.navigator_weights()}
        if ct.critic is not None:
            inputs["critic"] = ct.critic.net[0].weight
        actual = self.torch.autograd.grad(value, list(inputs.values()))
        actual = {name: self.to_numpy(g) for name, g in zip(inputs, actual, strict=True)}
        return value.item(), {k: g.T if k == "critic" else g for k, g in actual.items()}


class KerasFramework:
    def __init__(self):
        import keras

        import keras_ct

        self.keras, self.package = keras, keras_ct
        self.compiles_by_default = keras.backend.backend() != "torch"

    def to_tensor(self, x, dtype="float32"):
        return self.keras.ops.cast(
            self.keras.ops.convert_to_tensor(np.asarray(x, "float32")), dtype
        )

    def to_numpy(self, x):
        return self.keras.ops.convert_to_numpy(self.keras.ops.cast(x, "float32")).astype(float)

    def should_jit(self, x):
        """Eager JAX compiles each operation for each new shape, so only common shapes run so."""
        return self.keras.backend.backend() == "jax" and tuple(x.shape) not in EAGER_SHAPES

    def run(self, function, *inputs):
        if self.should_jit(inputs[0]):
            import jax

            function = jax.jit(function)
        return function(*map(self.to_tensor, inputs))

    def create_critic(self, kernel):
        dense = self.keras.layers.Dense(kernel.shape[1], "tanh", use_bias=False)
        net = self.keras.Sequential([self.keras.Input(kernel.shape[:1]), dense])
        net.set_weights([kernel])
        return net

    def differentiate(self, function, *inputs, compiled=None):
        compiled = self.should_jit(inputs[0]) if compiled is None else compiled
        backend = self.keras.backend.backend()
        if backend == "torch":
            return TorchFramework().differentiate(
                function, *inputs, compiled=compiled, fullgraph=False
            )
        if backend == "jax":
            import jax

            compute_value_and_gradients = jax.value_and_grad(lambda inputs: function(*inputs))
            compute_value_and_gradients = (
                jax.jit(compute_value_and_gradients) if compiled else compute_value_and_gradients
            )
        else:
            import tensorflow as tf

            def compute_value_and_gradients(inputs):
                with tf.GradientTape() as tape:
                    tape.watch(inputs)
                    value = function(*inputs)
                return value, [tf.convert_to_tensor(g) for g in tape.gradient(value, inputs)]

            compute_value_and_gradients = (
                tf.function(compute_value_and_gradients, jit_compile=True)
                if compiled
                else compute_value_and_gradients
            )
        value, gradients = compute_value_and_gradients(list(inputs))
        return float(value), [self.to_numpy(g) for g in gradients]

    def compute_gradients(self, ct, real, fake, *extra):
        critic = ct.critic and ct.critic.net.weights[0]
        if not ct.navigator.built:
            ct.navigator.build((None, real.shape[-1] if critic is None else critic.shape[-1]))
        variables = {w.name: w for w in ct.navigator.weights}
        variables |= {} if critic is None else {"critic": critic}

        def compute_loss(real, fake, *values):
            with self.keras.StatelessScope(list(zip(variables.values(), values, strict=True))):
                return ct.terms(real, fake, *extra).value

        inputs = map(self.to_tensor, (real, fake, *(v.numpy() for v in variables.values())))
        value, actual = self.differentiate(compute_loss, *inputs)
        return value, dict(zip(("real", "fake", *variables), actual, strict=True))
