"""Each library's encoder gets the input that it was trained on, and gives feature sets."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from numpy.testing import assert_allclose
from torch import nn

from ct_plugins.backends.numpy import NUMPY
from ct_plugins.critic.output import CriticRequest, FeatureSelection
from ct_plugins.objective import feature_sets
from torchgan_ct import CosineCritic, CTGame, CTLoss

MAPS = CriticRequest(FeatureSelection.ENCODER_MAPS)
GREY = (0.5 - np.array([0.485, 0.456, 0.406])) / [0.229, 0.224, 0.225]


def capture_first_input(net, use, shape=(3, 32, 32)):
    """Return what the first convolution sees of a mid-grey batch, and check the gradient."""
    seen, first = [], next(m for m in net.modules() if isinstance(m, nn.Conv2d))
    first.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    fake = torch.randn(4, *shape, requires_grad=True)
    use(torch.zeros(4, *shape), fake).backward()
    assert fake.grad.isfinite().all() and fake.grad.abs().sum((0, 1)).all()  # every pixel counts
    return seen[0].detach()


def create_cosine_loss(critic):
    return lambda real, fake: (critic(real) * critic(fake)).sum()


def create_small_vit(**settings):
    return timm.create_model("vit_tiny_patch16_224", depth=3, **settings)


@pytest.mark.parametrize(
    ("make", "side", "grey"),
    [
        (lambda: timm.create_model("resnet10t"), 32, GREY),
        (lambda: timm.create_model("resnet10t", in_chans=1), 32, [(0.5 - 0.449) / 0.226]),
        (lambda: create_small_vit(img_size=64), 64, [0, 0, 0]),
        (lambda: torchvision.models.mobilenet_v3_small().features, 32, GREY),
        (lambda: torchvision.models.vgg11().features[:9], 32, GREY),
        (lambda: nn.Sequential(*list(torchvision.models.resnet18().children())[:-1]), 32, GREY),
    ],
    ids=["timm", "in_chans", "img_size", "features", "vgg", "children"],
)
def test_the_game_normalises_and_freezes(make, side, grey):
    game = CTGame((net := make()).requires_grad_(False))
    seen = capture_first_input(net, game)
    assert seen.shape[2:] == (side, side) and not game.learns and not net.training
    assert_allclose(seen[0, :, 0, 0], grey, atol=1e-4)


@pytest.mark.parametrize(
    ("create", "side"),
    [
        (lambda: torchvision.models.alexnet().features, 64),
        (lambda: timm.create_model("inception_v3"), 96),
        (lambda: torchvision.models.MaxVit((224, 224), 8, 7, [8] * 4, [1] * 4, 8, 0), 224),
    ],
    ids=["alexnet", "inception", "maxvit"],
)
def test_small_images_are_enlarged_to_a_size_that_the_model_accepts(create, side):
    net, seen = create().requires_grad_(False), []
    game, fake = CTGame(net), torch.randn(2, 3, 32, 32, requires_grad=True)
    net.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[2:]))
    game(torch.randn(2, 3, 32, 32), fake).backward()
    assert set(seen) == {(side, side)} and fake.grad.any()


def test_a_transformers_model_gets_what_its_processor_gives(rng):
    import transformers

    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetModel(config).save_pretrained("model")
    net = transformers.AutoModel.from_pretrained("model")
    with pytest.raises(ValueError, match="save_pretrained"):
        CosineCritic(net)

    image = rng.integers(256, size=(40, 40, 3), dtype=np.uint8)
    sizes = {"size": {"shortest_edge": 40}, "crop_size": {"height": 40, "width": 40}}
    for processor in (
        transformers.MobileViTImageProcessor(**sizes),  # BGR, without normalisation
        transformers.BitImageProcessor(**sizes, do_normalize=False),
        transformers.BitImageProcessor(**sizes),
    ):
        processor.save_pretrained("model")
        actual = CosineCritic(net).preprocessing(
            torch.tensor(image).movedim(-1, 0)[None].float(), (0, 255)
        )
        assert_allclose(actual, processor(image, return_tensors="pt")["pixel_values"], atol=1e-5)


def test_a_model_of_a_fixed_size_keeps_it():
    net = create_small_vit()
    assert capture_first_input(net, create_cosine_loss(CosineCritic(net, size=64))).shape[2:] == (
        224,
        224,
    )


def test_dinov2_gets_its_own_preprocessing():
    from transformers import AutoModel

    net = AutoModel.from_pretrained("facebook/dinov2-small")
    net.encoder.layer = net.encoder.layer[:3]
    seen = capture_first_input(net, CTGame(net))
    assert seen.shape[1:] == (3, 224, 224)
    assert_allclose(seen[0, :, 0, 0], GREY, atol=1e-4)


def test_a_model_without_a_classifier_gives_its_embedding():
    net, x = timm.create_model("resnet10t", num_classes=0), torch.rand(2, 3, 32, 32)
    critic = CosineCritic(net, 1, size=32)
    expected = nn.functional.normalize(net(critic.preprocessing(x, (-1, 1))))
    torch.testing.assert_close(critic(x), expected)


def test_a_library_model_with_one_output_is_a_discriminator():
    assert CTGame(torchvision.models.resnet18(num_classes=1)).learns


@pytest.mark.parametrize("shape", [(1, 9, 13), (5, 40, 70)])
def test_images_of_any_size_and_channel_count(shape):
    net = timm.create_model("resnet10t")
    assert capture_first_input(net, CTGame(net.requires_grad_(False)), shape).shape[1] == 3


@pytest.mark.parametrize(("side", "widths"), [(32, [64, 128]), (64, [64, 128, 256])])
def test_a_resnets_sets_are_its_first_stages(side, widths):
    critic = CTGame(torchvision.models.resnet18().requires_grad_(False)).critic
    shapes = [
        tuple(x.shape[1:])
        for x in critic.read(torch.zeros(2, 3, side, side), request=MAPS).features
    ]
    assert shapes == [(n, 16 * side // n, 16 * side // n) for n in widths]


def test_the_first_step_rounds_as_later_ones_do():
    game = CTGame(timm.create_model("resnet18.a1_in1k", pretrained=True)).eval()
    real, fake = torch.randn(2, 4, 3, 32, 32)
    fake.requires_grad_()
    assert torch.equal(*(torch.autograd.grad(game(real, fake), fake)[0] for _ in range(2)))


def test_layers_past_the_last_set_run_only_once():
    net, runs, (real, fake) = timm.create_model("resnet10t"), [], torch.randn(2, 4, 3, 32, 32)
    game = CTGame(net.requires_grad_(False))
    net.fc.register_forward_hook(lambda *_: runs.append(1))
    game(real, fake)
    maps = game.critic.read(fake, request=MAPS).features
    assert len(runs) == 1
    x = game.critic.feature_set_preprocessing(fake, (-1, 1))
    expected = net.forward_intermediates(x, [1, 2], intermediates_only=True)
    torch.testing.assert_close(maps[1:], expected)  # the first map is in the stem


@pytest.mark.parametrize("shape", [(2, 37), (3, 32, 32), (1, 5, 70), (2, 3, 9, 4)])
def test_blocks_hold_every_number_once_in_either_order_of_the_channels(shape, rng):
    x = rng.normal(size=(3, *shape))
    first = feature_sets.split_blocks(NUMPY, x, 1)
    last = feature_sets.split_blocks(NUMPY, np.moveaxis(x, 1, -1), -1)
    assert len(first) >= 4
    assert_allclose(np.sort(first), np.sort(last))
    assert_allclose((first**2).sum((0, 2)), (x**2).reshape(3, -1).sum(1))


def test_emphasis_runs_along_every_axis_but_the_channels(rng):
    x = rng.normal(size=(3, 2, 4, 5))
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0), (1, 0)], "edge")
    expected = x - 0.4 * (padded[..., :-1, 1:] + padded[..., 1:, :-1])
    assert_allclose(feature_sets.apply_pre_emphasis(NUMPY, x, 1), expected)
    assert_allclose(
        feature_sets.apply_pre_emphasis(NUMPY, np.moveaxis(x, 1, -1), -1),
        np.moveaxis(expected, 1, -1),
    )
    signal = x[:, :, 0]
    assert_allclose(
        feature_sets.apply_pre_emphasis(NUMPY, x[:, :, :1], 1)[:, :, 0],
        feature_sets.apply_pre_emphasis(NUMPY, signal, 1),
    )


def test_large_feature_sets_share_their_labels(request):
    game, (real, fake) = CTGame(nn.Conv1d(2, 3, 3).requires_grad_(False)), torch.randn(2, 20, 2, 4)
    labels, fake = torch.arange(20) % 3, fake.requires_grad_()
    game.eval()  # so that both calls have the same heads

    def compute_gradient():
        return torch.autograd.grad(game(real, fake, None, None, labels, labels), fake)

    expected = compute_gradient()
    request.getfixturevalue("small_tiles")
    torch.testing.assert_close(compute_gradient(), expected)


def test_large_problems_compile_as_one_graph(small_tiles):
    ct, (real, fake) = CTLoss(batch_dims=1), torch.randn(2, 2, 17, 2)
    fake.requires_grad_()
    both = ct, torch.compile(ct, fullgraph=True, backend="eager")
    torch.testing.assert_close(*(torch.autograd.grad(f(real, fake), fake) for f in both))


def test_an_encoder_joins_a_discriminator():
    critic, encoder = (
        nn.Sequential(nn.Conv1d(2, 3, 3), nn.Tanh(), nn.Conv1d(3, n, 3)) for n in (1, 4)
    )
    real, fake = torch.randn(2, 8, 2, 20)
    games = (CTGame(critic, encoder=e).eval() for e in (None, encoder))
    plain, joined = (game.generator_loss(real, fake) for game in games)
    alone = CTGame(encoder, game={"pixels": 0}).eval().generator_loss(real, fake)
    torch.testing.assert_close(joined - plain, 0.4 * 0.3 * 20 * (8 / 64) ** 0.5 * alone)


@pytest.mark.keras
def test_keras_has_the_same_feature_sets(rng):
    import keras

    from keras_ct import CTLoss

    from .frameworks import KerasFramework

    convolutions = [keras.layers.Conv2D(n, 3, 2, activation="tanh") for n in (3, 4)]
    encoder = keras.Sequential([keras.Input((15, 15, 2)), *convolutions])
    torch_net = nn.Sequential(nn.Conv2d(2, 3, 3, 2), nn.Tanh(), nn.Conv2d(3, 4, 3, 2), nn.Tanh())
    for p, w in zip(torch_net.parameters(), encoder.get_weights(), strict=True):
        p.data = torch.tensor(w.transpose(3, 2, 0, 1) if w.ndim > 1 else w)
    framework, (real, fake) = KerasFramework(), rng.normal(size=(2, 6, 15, 15, 2)).astype("float32")
    ct, real_batch = CTLoss(critic=encoder), framework.to_tensor(real)
    value, (gradient,) = framework.differentiate(
        lambda x: ct(real_batch, x),
        framework.to_tensor(fake),
        compiled=framework.compiles_by_default,
    )
    x = torch.tensor(fake, requires_grad=True)
    expected = CTGame(torch_net.requires_grad_(False), game={"score": 0})(
        torch.tensor(real).movedim(-1, 1), x.movedim(-1, 1)
    )
    assert_allclose(value, expected.item(), atol=1e-4)
    assert_allclose(gradient, torch.autograd.grad(expected, x)[0], atol=1e-5)


@pytest.mark.keras
@pytest.mark.parametrize(
    ("name", "grey"),
    [("MobileNetV3Small", [127.5] * 3), ("resnet50v2", [0] * 3), ("densenet121", GREY),
     ("resnet50", 127.5 - np.array([103.939, 116.779, 123.68]))],
)  # fmt: skip
def test_keras_applications(name, grey):
    import keras

    from keras_ct import CosineCritic

    first = keras.layers.Rescaling(1.0, name="first")  # the family is known by the model's name
    net = keras.Sequential([keras.Input((40, 40, 3)), first, keras.layers.Conv2D(2, 3)], name=name)
    seen = CosineCritic(net, "first").read(keras.ops.zeros((1, 8, 8, 1))).features[0]
    assert seen.shape == (1, 40, 40, 3)
    assert_allclose(keras.ops.convert_to_numpy(seen)[0, 0, 0], grey, atol=1e-3)


@pytest.mark.keras
def test_keras_inception_gets_its_minimum_size_and_channels_may_come_first(request):
    import keras

    from keras_ct.critic.pretrained import find_family, preprocess_images

    request.addfinalizer(lambda: keras.config.set_image_data_format("channels_last"))
    keras.config.set_image_data_format("channels_first")
    stack = [keras.Input((3, None, None)), keras.layers.GlobalMaxPooling2D(keepdims=True)]
    net = keras.Sequential(stack, name="inception_v3")
    images = preprocess_images(net, find_family(net), keras.ops.zeros((1, 3, 32, 32)), (-1, 1))
    assert images.shape == (1, 3, 75, 75)


@pytest.mark.keras
@pytest.mark.parametrize(
    ("name", "family"),
    [("MobileNetV3Small", "mobilenet_v3"), ("MobileNet", "xception"),
     ("EfficientNetB0", "efficientnet"), ("VGG16", "resnet")],
)  # fmt: skip
def test_the_names_of_keras_applications(name, family):
    import keras

    from keras_ct.critic.pretrained import find_family

    with keras.StatelessScope(initialize_variables=False):
        net = getattr(keras.applications, name)(
            weights=None, include_top=False, input_shape=(32, 32, 3)
        )
    assert find_family(net) == family
