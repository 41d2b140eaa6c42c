"""The game in Keras beside the game in PyTorch: like networks and equal steps, on Fashion-MNIST.

KERAS_BACKEND picks the backend.
"""

import keras
import numpy as np
import torch

from . import evaluation, images, keras_dcgan
from .common import Settings, create_parser, format_range, print_table, run_seeds


def train(steps: int, lr: float, seed: int) -> Settings:
    """Follow `recipes.Run`: its rate's decay, and its average of the weights."""
    keras.utils.set_random_seed(seed)
    real = evaluation.load_images("fashion", "train")[0]
    pixels, every = real.movedim(1, -1).numpy(), max(1, steps // 200)
    gan = keras_dcgan.create_ct_model(lr=lr)
    mean, update_weight = gan.generator.get_weights(), min(1, 10 * every / steps)

    def on_batch_end(step: int, logs: object) -> None:
        gan.optimizer.learning_rate = lr * min(1, 2 - 2 * step / steps)
        if step % every == 0:
            pairs = zip(mean, gan.generator.get_weights(), strict=True)
            mean[:] = [old + update_weight * (new - old) for old, new in pairs]

    batches = ((pixels[np.random.randint(len(pixels), size=64)],) for _ in range(steps))
    callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=on_batch_end)]
    gan.fit(batches, steps_per_epoch=steps, shuffle=False, verbose=0, callbacks=callbacks)
    gan.generator.set_weights(mean)
    fake = torch.tensor(gan.generate(evaluation.SAMPLE_COUNT)).movedim(-1, 1).contiguous()
    return images.evaluate_samples(fake, real, "fashion", f"fashion keras {steps} {lr} {seed}")


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--steps", type=int, default=1744)
    options = parser.parse_args()
    shared = {"steps": options.steps, "lr": 8e-3}
    overrides = {"loss": "CT game", "data": "fashion", "images": None, "batch": 64, "device": "cpu"}
    overrides["size"] = 32
    framework = f"Keras on {keras.backend.backend()}"
    results = {
        "PyTorch": run_seeds("images", images.train, [shared | overrides], options.jobs),
        framework: run_seeds(framework, train, [shared], options.jobs),
    }
    rows = (
        [k, *(format_range(runs, *s) for s in images.SCORES.items())]
        for k, (runs,) in results.items()
    )
    print_table(["framework", *images.SCORES], rows)
