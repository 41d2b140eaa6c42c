"""The layer that gives a stock model a draw axis."""

from typing import Any

import keras
from keras import ops

from ct_plugins.backends.ops import Array, Shape
from ct_plugins.validation import check_count

from .internals import register


@register
class NoiseInjection(keras.Layer):
    """Repeats each row `draw_count` times, and appends standard normal noise to each copy.

    It maps (N, ..., D) to (N, draw_count, ..., D + noise_size), and is random in inference too.
    `CTLoss` then trains the model's outputs to be draws from p(y | x). The layers after it must
    act on the last axis, as `Dense` does.

    If the input has positions, such as time steps, the first half of the noise channels is equal at
    all of them. The errors of a draw can then be correlated.

    Args:
        draw_count: The number of draws for each row, at least 2.
        noise_size: The number of noise channels.
        seed: Seeds the noise.
        name, dtype: As for any layer.
    """

    def __init__(
        self,
        draw_count: int = 8,
        noise_size: int = 4,
        seed: int | None = None,
        *,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.draw_count = check_count("draw_count", draw_count, minimum=2)
        self.noise_size = check_count("noise_size", noise_size, minimum=1)
        self.seed, self.seed_generator = seed, keras.random.SeedGenerator(seed)

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) < 2 or keras.tree.is_nested(input_shape[0]):
            raise ValueError(
                "NoiseInjection takes one tensor of shape (N, ..., D). Received: shape "
                f"{input_shape}. Concatenate several inputs first, and reshape (N,) to (N, 1)."
            )

    def call(self, inputs: Array) -> Array:
        row_count, *positions, _ = ops.shape(inputs)
        leading = (row_count, self.draw_count)
        shared_size = (self.noise_size + 1) // 2 if positions else self.noise_size
        shapes = [(*leading, *[1] * len(positions), shared_size)]
        if shared_size < self.noise_size:
            shapes.append((*leading, *positions, self.noise_size - shared_size))
        parts = [ops.cast(inputs, self.compute_dtype)[:, None]]
        parts += [
            keras.random.normal(shape, dtype=self.compute_dtype, seed=self.seed_generator)
            for shape in shapes
        ]
        zeros = ops.zeros((*leading, *positions, 1), self.compute_dtype)
        return ops.concatenate([x + zeros for x in parts], -1)

    def compute_mask(self, inputs: Array, previous_mask: Array | None) -> Array | None:
        return None if previous_mask is None else ops.stack([previous_mask] * self.draw_count, 1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        row_count, *positions, width = input_shape
        return (row_count, self.draw_count, *positions, width + self.noise_size)

    def save_own_variables(self, store: Any) -> None:
        """Keras does not save seed states, so a resumed run would repeat its noise."""
        store["seed_state"] = ops.convert_to_numpy(self.seed_generator.state)

    def load_own_variables(self, store: Any) -> None:
        self.seed_generator.state.assign(store["seed_state"][()])

    def get_config(self) -> dict[str, Any]:
        settings = {"draw_count": self.draw_count, "noise_size": self.noise_size, "seed": self.seed}
        return {"name": self.name, "dtype": super().get_config()["dtype"]} | settings
