"""Files of every released format open whole, and train on.

The files in v1/ to v5/ are never rewritten. A new format gets a new directory.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from ct_plugins import CTSpec, GameSpec

from .. import oracle
from ..frameworks import run_python
from ..torch_adapter import nets

HERE = Path(__file__).parent
CUSTOM_GAME = GameSpec(transport=5.0, margin=0.5, pixels=6.0)
GAMES = {
    "v1": GameSpec(),
    "v2": GameSpec(),
    "v3": CUSTOM_GAME,
    "v4": CUSTOM_GAME,
    "v5": CUSTOM_GAME,
}


@pytest.mark.parametrize("version", GAMES)
def test_a_spec(framework, version):
    ct = framework.package.CTLoss.from_spec(HERE / version / "spec.json")
    assert ct.spec == CTSpec(0.25, None, "metric", sharpness=(2, 16, 128), game=GAMES[version])
    real, fake = np.arange(12.0).reshape(6, 2) ** 0.5, np.arange(8.0).reshape(4, 2) / 3
    assert_allclose(
        framework.to_numpy(framework.run(ct.estimate, real, fake).total), 0.6063424, 1e-5
    )
    actual, gradients = framework.compute_gradients(ct, real, fake)
    problem = oracle.Problem(ct.spec, {"real": real, "fake": fake, "log_w": [0.5, -0.25]})
    assert_allclose(actual, problem.objective()[0], 1e-4)
    assert gradients["log_w"].any()


@pytest.mark.parametrize(
    ("version", "stored"),
    [
        ("v1", [176.891631, 108.798977, 0.876925]),
        ("v2", [176.88509, 108.815696, 0.872404]),
        ("v3", [176.768079, 108.651671, 0.83546]),
        ("v4", [176.876359, 108.670227, 0.883565]),
    ],
)
@pytest.mark.parametrize("navigator", [None, "metric"])
def test_a_checkpoint(version, stored, navigator):
    from torchgan_ct import resume

    t = nets.create_trainer(
        losses=nets.create_ct_losses(navigator=navigator, average=0.9), epochs=3, seed=1
    )
    assert resume(t, HERE / version / "torchgan.model") == 2
    loss = t.losses["CTGeneratorLoss"]
    sums = [
        sum(p.abs().sum().item() for p in weights)
        for weights in (
            t.generator.parameters(),
            t.discriminator.parameters(),
            loss.state_dict().values(),
        )
    ]
    assert_allclose(sums, stored, 1e-5)
    assert all(nets.train(t).values()) and len(loss.history["forward"]) == 3
    assert loss.get_training_state()["average"]["n_averaged"] == (
        3 if version in ("v1", "v2") else 9
    )
    learned = [loss.optimizer_navigator] if navigator else []
    for optimizer in (t.optimizer_generator, t.optimizer_discriminator, *learned):
        steps = [state["step"].item() for state in optimizer.state.values()]
        assert sum(step != 9 for step in steps) <= (version == "v1")  # v1 did not train the score


@pytest.mark.keras
@pytest.mark.parametrize(
    ("version", "stored"),
    [
        ("v1", [30.8571455, 0.2114423, 27.4011462]),
        ("v2", [30.861311, 0.21105358, 27.351328]),
        ("v3", [16.358585, 0.10211353, 7.660794]),
        ("v4", [16.354296, 0.08837316, 7.6814575]),
    ],
)
def test_a_keras_file(version, stored):
    import keras

    from ..keras_adapter.nets import REAL, find_changed, fit, take_snapshot, to_numpy

    gan = keras.saving.load_model(HERE / version / "model.keras")
    before = take_snapshot(gan)
    assert_allclose([sum(np.abs(w).sum() for w in part) for part in before.values()], stored, 1e-5)
    assert gan.loss.spec.rho == 0.25 and to_numpy([gan.noise.state])[0][1] == 2
    fit(gan)
    assert find_changed(gan, before) == {"generator", "navigator", "critic"}
    assert to_numpy(o.iterations for o in gan.optimizer.by_player.values()) == [4, 4, 4]
    assert gan.loss.spec.game == GAMES[version]
    fit(gan, np.tile(REAL, (40, 1)))
    assert_allclose(gan.generate(500, seed=0).mean(0), REAL.mean(0), atol=0.3)


@pytest.mark.parametrize(("version", "step_count"), [("v4", 3), ("v5", 9)])
def test_a_checkpoint_with_an_encoder(version, step_count):
    """Format 4 has no heads, so they start from their initial state."""
    from torchgan_ct import CTGeneratorLoss, resume

    loss = CTGeneratorLoss(critic=torch.nn.Conv2d(1, 3, 1))
    trainer = nets.create_trainer(
        {"generator": nets.create_stock_models()["generator"]}, [loss], epochs=3, seed=1
    )
    assert resume(trainer, HERE / version / "encoder.model") == 2
    assert all(nets.train(trainer).values())
    assert loss.get_training_state()["heads"]["critic_0_2d_3_step_count"] == step_count


@pytest.mark.keras
@pytest.mark.parametrize(("version", "step_count"), [("v4", 0), ("v5", 2)])
def test_a_keras_file_with_an_encoder(version, step_count):
    import keras

    from ..keras_adapter.nets import IMAGES, fit, to_numpy

    gan = keras.saving.load_model(HERE / version / "encoder.keras")
    assert to_numpy([gan.optimizer.iterations, gan.heads.weights[-1]]) == [2, step_count]
    fit(gan, IMAGES)
    assert to_numpy([gan.optimizer.iterations, gan.heads.weights[-1]]) == [3, step_count + 1]


def test_a_paper_checkpoint_of_format_2_names_its_upgrade_step():
    from torchgan_ct import resume

    path = HERE / "v2/paper.model"
    with pytest.raises(ValueError, match="navigator='metric', debias=True"):
        resume(nets.create_trainer(losses=nets.create_ct_losses(paper=True)), path)
    losses = nets.create_ct_losses(paper=True, navigator="metric", debias=True)
    trainer = nets.create_trainer(losses=losses)
    assert resume(trainer, path) == 1
    assert_allclose(np.abs(losses[0].ct.navigator_weights()["log_w"]).sum(), 0.214757, 1e-5)
    assert all(nets.train(trainer).values())


@pytest.mark.keras
def test_paper_weights_of_format_2_name_their_upgrade_step():
    import keras

    from keras_ct import CTLoss, CTModel

    def load_weights(**settings):
        gan = CTModel(
            *(keras.Sequential([keras.Input((2,)), keras.layers.Dense(n)]) for n in (2, 4))
        )
        gan.compile(keras.optimizers.Adam(), CTLoss(paper=True, **settings))
        gan.load_weights(HERE / "v2/paper.weights.h5")
        return gan

    with pytest.raises(ValueError, match="navigator='metric', debias=True"):
        load_weights()
    gan = load_weights(navigator="metric", debias=True)
    assert_allclose(np.abs(gan.generator.get_weights()[0]).sum(), 2.5357165, 1e-5)
    assert_allclose(gan.loss.navigator_weights()["log_w"][0], -0.01937112, 1e-5)


def test_a_file_from_each_backend_resumes_on_the_other_two():
    order = ["torch", "tensorflow", "jax", "torch", "tensorflow"]
    printed = [
        run_python(HERE / "cross_backend.py", KERAS_BACKEND=backend).stdout for backend in order
    ]
    assert [text.count("resumed") for text in printed] == [0, 1, 2, 2, 2]
