import signal

import pytest

from torchgan_ct import resume

from ..frameworks import run_python
from .nets import create_loader, create_trainer
from .test_checkpoints import assert_identical

KILLED = """
import os, pathlib, signal, sys, torch
from tests.torch_adapter.nets import create_loader, create_trainer

t = create_trainer(epochs=3, retain_checkpoints=1)
save = pathlib.Path.write_bytes

def die_in_epoch_2(when):
    if sys.argv[1] == when and t.loss_information["generator_iters"] > 3:
        os.kill(os.getpid(), signal.SIGKILL)

def save_half_first(path, content):
    save(path, content)
    os.truncate(path, os.path.getsize(path) // 2)
    die_in_epoch_2("mid-save")
    save(path, content)

pathlib.Path.write_bytes, t.train_iter_custom = save_half_first, lambda: die_in_epoch_2("mid-epoch")
t(create_loader())
"""


@pytest.mark.parametrize("when", ["mid-epoch", "mid-save"])
def test_a_killed_run_loses_only_its_unfinished_epoch(when, recwarn):
    assert run_python("-c", KILLED, when, check=False).returncode == -signal.SIGKILL
    uninterrupted = create_trainer(epochs=3, checkpoints="other/gan")
    uninterrupted(create_loader())
    resumed = create_trainer(epochs=3, retain_checkpoints=1, seed=1)
    assert resume(resumed) == 1
    assert any("was interrupted" in str(w.message) for w in recwarn) == (when == "mid-save")
    resumed(create_loader())
    assert_identical(resumed, uninterrupted)
