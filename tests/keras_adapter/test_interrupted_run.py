import signal

import keras
import pytest

from ..frameworks import run_python
from . import nets
from .test_keras_features import assert_same, get_state

KILLED = """
import os, signal, sys, keras
from tests.keras_adapter import nets

gan, save, seen = nets.create_model(), keras.Model.save_weights, []

def die_in_epoch_2(when):
    if sys.argv[1] == when and len(seen) > 2:
        os.kill(os.getpid(), signal.SIGKILL)

def save_half_first(model, path):
    save(model, path)
    os.truncate(path, os.path.getsize(path) // 2)
    die_in_epoch_2("mid-save")
    save(model, path)

keras.Model.save_weights = save_half_first
count = keras.callbacks.LambdaCallback(
    on_train_batch_end=lambda batch, logs: (seen.append(1), die_in_epoch_2("mid-epoch"))
)
nets.fit(gan, epochs=3, callbacks=[count, keras.callbacks.BackupAndRestore("backup")])
"""


@pytest.mark.parametrize("when", ["mid-epoch", "mid-save"])
def test_a_killed_run_loses_only_its_unfinished_epoch(when, recwarn):
    assert run_python("-c", KILLED, when, check=False).returncode == -signal.SIGKILL
    uninterrupted, resumed = nets.create_model(), nets.create_model()
    nets.fit(uninterrupted, epochs=3)
    history = nets.fit(resumed, epochs=3, callbacks=[keras.callbacks.BackupAndRestore("backup")])
    assert len(history["loss"]) == 2
    assert any("was interrupted" in str(w.message) for w in recwarn) == (when == "mid-save")
    assert_same(get_state(resumed), get_state(uninterrupted))
