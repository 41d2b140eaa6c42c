"""Train on one device, then on two logical ones, on the backend that KERAS_BACKEND names."""

import os

# With oneDNN, TensorFlow's convolution of an empty shard returns the input's shape.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

import numpy as np
import tensorflow as tf

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})  # half of the time
halves = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)

import keras  # noqa: E402

from tests.devices.keras_runs import RUNS  # noqa: E402

ON_JAX = keras.backend.backend() == "jax"
SOURCE, REAL = np.random.default_rng(0).normal(size=(2, 24, 2)).astype("float32")


def run_all():
    # The last batches are 5 and 1 rows, which leaves a replica empty. JAX shards even ones only.
    rows = [slice(0, 8), slice(8, 14)] if ON_JAX else [slice(0, 8), slice(8, 13), slice(13, 14)]

    def create_dataset(convert):
        batches = [convert(SOURCE[part], REAL[part]) for part in rows]
        spec = tuple(tf.TensorSpec((None, *x.shape[1:])) for x in batches[0])
        return tf.data.Dataset.from_generator(lambda: batches, output_signature=spec)

    return {name: run(create_dataset) for name, run in RUNS.items()}


alone = run_all()
if ON_JAX:
    strategy = keras.distribution.DataParallel()
    assert strategy.device_mesh.shape == (2,)
else:
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
with strategy.scope():
    for name, actual in run_all().items():
        for a, b in zip(actual, alone[name], strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, err_msg=name)
print("equal to one device")
