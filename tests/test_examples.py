"""Every example runs, on a few steps, and draws its figure."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from ct_plugins import datasets

from .figures import has_content


@pytest.fixture
def are_drawn(figures):
    return lambda *names: all(has_content(f"out/{name}.png", figures) for name in names)


@pytest.mark.parametrize("data", ["digits", "fashion"])
def test_the_torchgan_job(run, are_drawn, rng, data):
    for name, header, size in (("images-idx3", 16, 784), ("labels-idx1", 8, 1)):
        content = bytes(header) + rng.bytes(20 * size)  # twenty images in Fashion-MNIST's format
        Path(f"train-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    run("train_torchgan.py", "--epochs=1", "--steps=2", f"--data={data}", "--fashion-folder=.")
    assert are_drawn("torchgan/samples", "torchgan/costs")
    names = run(
        "train_torchgan.py",
        "--epochs=2",
        "--steps=2",
        f"--data={data}",
        "--fashion-folder=.",
        "--resume",
    )
    assert names["trainer"].start_epoch == 1


def write_photos(rng):
    Path("photos").mkdir()
    for i, (name, channels) in enumerate({"a.JPG": 3, "b.png": 4, "c.jpeg": 1, "d.bmp": 3}.items()):
        pixels = rng.integers(0, 255, (30 + 20 * i, 50, channels), np.uint8).squeeze()
        Image.fromarray(pixels).save(f"photos/{name}")
    Path("photos/readme.txt").write_text("stray")


def check_generated_images(run, path, size):
    run("generate.py", path, "--count=3")
    images = [np.asarray(Image.open(x)) for x in sorted(Path("out/images").iterdir())]
    assert np.shape(images) == (3, size, size, 3)
    with pytest.raises(SystemExit):  # it does not overwrite them
        run("generate.py", path)


def test_the_torchgan_job_on_a_directory_exports_a_generator(run, are_drawn, rng, capsys):
    write_photos(rng)
    run("train_torchgan.py", "--epochs=1", "--steps=2", "--data=photos", "--size=64", "--batch=8")
    assert "4 images of 64 x 64 pixels, with augmentation" in capsys.readouterr().out
    assert are_drawn("torchgan/samples", "torchgan/quality")
    generator = torch.export.load("out/torchgan/generator.pt2").module()
    assert generator(torch.randn(7, 100)).shape == (7, 3, 64, 64)
    check_generated_images(run, "out/torchgan/generator.pt", 64)


def test_the_torchgan_job_with_an_encoder_in_mixed_precision(run):
    options = "--epochs=1 --steps=2 --batch=4 --width=2 --encoder --mixed-precision"
    names = run("train_torchgan.py", *options.split())
    assert "encoder_sets" in names["loss"].describe()
    assert names["samples"].dtype == torch.float32 and names["samples"].isfinite().all()


@pytest.mark.keras
def test_the_keras_job(run, are_drawn, rng):
    write_photos(rng)
    names = run("train_keras.py", "--epochs=2", "--steps=2", "--data=photos", "--batch=8")
    assert names["gan"].augment is not None
    assert are_drawn("keras/samples", "keras/costs", "keras/quality", "keras/epochs/epoch2")
    with zipfile.ZipFile("out/keras/generator.keras") as archive:
        assert b"keras_ct" not in archive.read("config.json")
    check_generated_images(run, "out/keras/generator.keras", 32)


def test_the_keras_job_with_an_encoder_in_mixed_precision(run, rng, request):
    import keras
    import timm

    from torchgan_ct.critic.pretrained import Preprocessing

    request.addfinalizer(lambda: keras.config.set_dtype_policy("float32"))
    write_photos(rng)
    options = "--epochs=1 --steps=2 --data=photos --batch=4 --width=2 --encoder --mixed-precision"
    gan = run("train_keras.py", *options.split())["gan"]
    assert gan.scales_loss and keras.ops.convert_to_numpy(gan.heads.weights[-1]) == 2

    images = torch.rand(2, 3, 32, 32) * 2 - 1
    reference = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    expected = reference.forward_features(Preprocessing(None)(images, (-1, 1))).detach()
    actual = gan.encoder.net.predict_on_batch(images.movedim(1, -1).numpy())
    assert np.linalg.norm(actual - expected.movedim(1, -1).numpy()) < 0.02 * expected.norm()


def test_a_directory_beyond_the_memory_limit_gives_the_same_batches(rng):
    write_photos(rng)
    loaded, streamed = (datasets.images("photos", size=40, max_bytes=n) for n in (1e9, 1e3))
    assert not isinstance(streamed, np.ndarray) and streamed.shape == loaded.shape
    np.testing.assert_array_equal(streamed[[3, 0, 3]], loaded[[3, 0, 3]])


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("paper/gaussian.py --steps=3", ["gaussian"]),
        (
            "paper/mixture_1d.py --steps=3 --batches 20",
            ["mixture_1d_training", "mixture_1d_batches"],
        ),
        ("paper/rho.py --steps=1", ["rho_1d", "rho_ring"]),
        ("paper/shapes_2d.py --steps=1 --data roll moons", ["shapes_2d"]),
        ("paper/authors_ring.py --steps=3", ["authors_ring"]),
        ("paper/critics.py --steps=2", ["critics"]),
        ("conditional.py --data=digits --epochs=1", ["conditional/samples"]),
    ],
)
def test_figures(run, are_drawn, command, names):
    run(*command.split())
    assert are_drawn(*names)


@pytest.mark.parametrize(
    ("model", "size", "method"),
    [("dcgan", 64, "published"), ("sngan", 32, "default"), ("sngan", 64, "published")],
)
def test_colour_images_resume(run, are_drawn, rng, model, size, method):
    write_photos(rng)
    command = (
        f"paper/colour_images.py photos --width=4 --model={model} --size={size} --method={method}"
    )
    run(*command.split(), "--epochs=1")
    assert run(*command.split(), "--epochs=2", "--resume")["trainer"].start_epoch == 1
    assert are_drawn("colour/epoch2_generator")


@pytest.mark.keras
def test_the_forecast(run, are_drawn):
    names = run("forecast.py", "--epochs=1")
    assert names["draws"].shape == (len(names["y_test"]), 200, 12)
    assert (names["high"] > names["low"]).all() and are_drawn("forecast")


@pytest.mark.keras
@pytest.mark.seeded
def test_the_conditional_distribution(run, are_drawn, seed):
    names = run("conditional_distribution.py", "--epochs=2", f"--seed={seed}")
    assert abs(np.mean(names["fake"] - np.sin(names["x"]) > 1) - 0.3) < 0.1
    assert are_drawn("conditional_distribution")


@pytest.mark.seeded
def test_prototypes_gain_from_ct(run, capsys, seed):
    run("prototypes.py", f"--seed={seed}")
    before, after = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert after > before + 0.05


@pytest.fixture
def inception_weights():
    """The standard weights are a download, so these are random."""
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3 as Net

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Net, "load_state_dict", lambda *_: None)
        torch.save({}, "inception.pt")
        net = Net("inception", ["2048"], "inception.pt")
    for layer in net.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(net.state_dict(), "inception.pt")
    return "inception.pt"


def test_the_standard_protocol(run, rng, inception_weights):
    write_photos(rng)
    command = "paper/colour_images.py photos --width=4 --epochs=1 --fid=4 --inception-weights"
    scores = run(*command.split(), inception_weights)["scores"]
    assert 0 < scores["FID"] < np.inf and 1 <= scores["Inception score"] <= 4


def test_inception_reads_images_in_any_form(rng, inception_weights):
    from torchgan_ct.inception import inception

    features = inception(weights=inception_weights)
    images = rng.uniform(-1, 1, (2, 8, 8, 1)).astype("float32")
    assert features(images).shape == (2, 2048) and not np.allclose(*features(images))
    np.testing.assert_allclose(
        features(((images + 1) * 127.5).round().astype("uint8")), features(images), 1e-4
    )
    np.testing.assert_allclose(
        features(images), features(images.repeat(3, -1).transpose(0, 3, 1, 2)), 1e-4
    )
