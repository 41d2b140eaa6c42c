"""Specs, metrics, plots and data."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist

from ct_plugins import CTSpec, NumpyCT, datasets, load_spec, metrics, plots, register_cost

from ..figures import has_content


def test_specs_round_trip_and_are_frozen():
    spec = CTSpec(np.float32(0.25), "cosine", "pair", False, [1, 2], hidden=[np.int64(4)])
    assert CTSpec.from_json(spec.to_json()) == spec and spec.sharpness == (1.0, 2.0)
    with pytest.raises(AttributeError):
        spec.rho = 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 6}, "format version 6"),
        ({"game": {"score": -1}}, "score must be a non-negative"),
        ({"game": {"score": 0, "transport": 0}}, "both 0"),
        ({"game": {"pace": 1}}, "unknown settings"),
        ({"colour": 1}, "unknown settings"),
        ({"sharpness": []}, "sharpness is empty"),
        ({"sharpness": [-1]}, "non-negative"),
        ({"temperature": -1}, "temperature"),
        ({"hidden": [1.5]}, "hidden"),
    ],
)
def test_bad_specs(change, message):
    with pytest.raises(ValueError, match=message):
        CTSpec.from_json(json.dumps(CTSpec().to_dict() | change))


def test_unserializable_specs_raise():
    with pytest.raises(ValueError, match="register_cost"):
        NumpyCT(CTSpec(cost="custom"))
    with pytest.raises(ValueError, match="built in"):
        register_cost("cosine", max)
    Path("cut.json").write_text('{"spec": {"ver')
    with pytest.raises(ValueError, match="truncated"):
        load_spec("cut.json")


@pytest.mark.parametrize("count", [4, 200])
def test_frechet_distance(rng, count):
    a, b = rng.normal(size=(count, 6)), rng.normal(size=(150, 6)) @ rng.normal(size=(6, 6)) + 1
    s, t = np.cov(a.T), np.cov(b.T)
    expected = ((a.mean(0) - b.mean(0)) ** 2).sum() + np.trace(s + t - 2 * sqrtm(s @ t).real)
    assert_allclose(metrics.frechet_distance(a, b), expected, 1e-6)


def test_inception_score():
    assert_allclose(metrics.inception_score(1e3 * np.eye(4)), 4)
    assert_allclose(metrics.inception_score(np.ones((5, 4))), 1)


def test_precision_and_recall(rng):
    a, b = rng.normal(size=(1500, 3)), rng.normal(0.5, 0.4, (1600, 3))
    reach_a, reach_b = (np.sort(cdist(x, x))[:, 3] for x in (a, b))
    d = cdist(a, b)
    expected = (d <= reach_a[:, None]).any(0).mean(), (d <= reach_b).any(1).mean()
    assert_allclose(metrics.precision_recall(a, b), expected)
    assert expected[0] > 0.9 > 0.6 > expected[1]


@pytest.mark.parametrize("width", [2, 32])
def test_mixture_scores(rng, width):
    mixture = metrics.Mixture(rng.normal(size=(4, width)) * 3, 0.05, [1, 1, 1, 5])
    assert_allclose(mixture.score(mixture.sample(20_000, 0)), (4, 0, 0.989), atol=0.01)
    assert_allclose(mixture.score(mixture.centres[:1]), (1, 7 / 8, 1))


def test_metrics_reject_bad_samples():
    with pytest.raises(ValueError, match="NaN"):
        metrics.frechet_distance([0, 1], [0, np.nan])
    with pytest.raises(ValueError, match="at least 4"):
        metrics.precision_recall([0, 1], [0, 1])


def test_plots(rng, figures):
    real, fake = rng.normal(size=(2, 30, 2))
    plots.save_samples(real, {r"costs $\nope$": fake}, "new/scatter.png")
    plots.save_samples(
        real[:, 0], {"a": fake[:, 0], "b": fake[:, 1], "c": fake[:, 1]}, "new/1d.png", 2
    )
    plots.save_plans(NumpyCT().plans(real, fake), "new/plans.png")
    plots.save_costs([2, 1], [3, 1], "new/costs.png")
    plots.save_grid(rng.random((7, 3, 5, 5)), "new/grid.png", 4)
    assert [has_content(path, figures) for path in Path("new").iterdir()] == [True] * 5


def test_the_check_of_plots_rejects_empty_ones(figures):
    plots.save_costs([], [], "costs.png")
    plots.save_curves({"diverged": [np.nan] * 2}, "curves.png", "loss")
    plots.save_grid(np.zeros((7, 5, 5)), "grid.png")
    assert [has_content(path, figures) for path in Path().iterdir()] == [False] * 3


def test_a_grid_takes_channels_first_last_or_absent(rng):
    images = rng.random((5, 4, 6))
    grids = [plots.image_grid(x, 3, (0, 1)) for x in (images, images[:, None], images[..., None])]
    assert_allclose(grids[1:], grids[:2])
    assert_allclose(grids[0][5:9, 7:13, 0], images[4], 1e-6)


def test_image_directory_with_mixed_formats_and_other_files():
    Path("photos/sub/.cache").mkdir(parents=True)
    grey = Image.new("L", (40, 20), 128)
    grey.save("photos/grey.PNG")
    grey.convert("RGB").resize((9, 30)).save("photos/sub/tall é.JPG")
    grey.convert("P").save("photos/palette.gif")
    grey.convert("RGB").convert("CMYK").save("photos/print.jpeg")
    Image.fromarray(np.full((8, 8), 128 * 257, np.uint16)).save("photos/deep.png")
    Image.new("RGBA", (16, 16), (0, 0, 0, 127)).save("photos/clear.png")
    for stray in ("notes.txt", "Thumbs.db", "._grey.PNG", "sub/.cache/x.png"):
        Path("photos", stray).write_text("stray")
    dataset = datasets.ImageFolder("photos", 8)
    assert_allclose(
        np.stack([dataset[i] for i in range(len(dataset))]), np.zeros((6, 8, 8, 3)), atol=0.02
    )


def test_exif_orientation_is_applied():
    image, exif = Image.fromarray(np.repeat([[0, 255]], 2, 0).astype(np.uint8)), Image.Exif()
    exif[0x0112] = 6  # shown a quarter turn clockwise
    image.save("turned.png", exif=exif)
    assert_allclose(datasets.ImageFolder(".", 2)[0][..., 0], [[-1, -1], [1, 1]])


def test_missing_and_corrupt_data_raise():
    with pytest.raises(FileNotFoundError, match="no images"):
        datasets.ImageFolder(".")
    with pytest.raises(FileNotFoundError, match="dataset-fashion-mnist"):
        datasets.fashion_mnist(".")
    Path("broken.jpg").write_text("not an image")
    with pytest.raises(OSError, match=r"broken\.jpg is not a readable image"):
        datasets.ImageFolder(".")[0]


def test_high_bit_depths_other_extensions_and_symlinks():
    Path("photos").mkdir(), Path("elsewhere").mkdir()
    Image.fromarray(np.full((8, 8), 128 * 257, np.uint16)).save("photos/deep.pgm")
    Image.fromarray(np.full((8, 8), 128 / 255, np.float32)).save("photos/float.tiff")
    Image.new("L", (8, 8), 128).save("photos/web.jfif", "JPEG")
    Image.new("RGB", (8, 8), (128,) * 3).save("elsewhere/new.avif")
    Path("photos/extra").symlink_to("../elsewhere")
    Path("elsewhere/back").symlink_to("../photos")
    dataset = datasets.ImageFolder("photos", 8)
    assert_allclose([dataset[i] for i in range(len(dataset))], np.zeros((4, 8, 8, 3)), atol=0.02)


@pytest.mark.parametrize(("dtype", "message"), [(np.int32, "32-bit"), (np.float32, "0 to 1")])
def test_an_unknown_value_range_raises(dtype, message):
    Image.fromarray(np.full((8, 8), 300, dtype)).save("deep.tif")
    with pytest.raises(OSError, match=rf"deep\.tif.*{message}"):
        datasets.ImageFolder(".")[0]


def test_precision_and_recall_of_repeated_rows(rng):
    x = np.repeat(rng.normal(50, 3, (40, 30)), 6, 0)
    assert metrics.precision_recall(x, x) == (1, 1)


def test_the_inception_score_is_torch_fidelitys(rng):
    from torch_fidelity.metric_isc import isc_features_to_metric

    logits = 4 * rng.normal(size=(1000, 50))
    expected = isc_features_to_metric(torch.tensor(logits))["inception_score_mean"]
    assert_allclose(metrics.inception_score(logits), expected, 1e-6)


def test_real_sample_containers(rng):
    import tensorflow as tf

    real, fake = rng.uniform(-1, 1, (2, 12, 3, 4, 5)).astype("float32")
    labelled = torch.utils.data.TensorDataset(torch.tensor(real), torch.arange(12))
    slices = tf.data.Dataset.from_tensor_slices((real, np.arange(12)))
    forms = [np.moveaxis(real, 1, -1), real.tolist(), list(real), labelled, slices, slices.batch(5)]
    expected = metrics.QualityMeter(real)(fake)
    for form in (*forms, torch.utils.data.DataLoader(labelled, 5)):
        assert metrics.QualityMeter(form)(fake) == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"x / 127\.5 - 1"):
        metrics.QualityMeter((127 * (real + 1)).astype("uint8"))(fake)


def test_saving_keeps_symlinks_and_modes_and_creates_directories():
    NumpyCT().save_spec("new/directory/spec.json")
    Path("new/directory/spec.json").chmod(0o600)
    Path("link.json").symlink_to("new/directory/spec.json")
    NumpyCT(CTSpec(0.25)).save_spec("link.json")
    assert Path("link.json").is_symlink() and load_spec("new/directory/spec.json")[0].rho == 0.25
    assert Path("new/directory/spec.json").stat().st_mode & 0o777 == 0o600
