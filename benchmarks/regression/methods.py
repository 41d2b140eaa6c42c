"""Each method fits standardised rows, and returns a function from inputs to (N, K, T) draws."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from torch import Tensor, nn

from examples.paper.toy import create_mlp
from torchgan_ct import CTLoss

from ..common import Settings
from .data import Rows

Sampler = Callable[[np.ndarray, int], np.ndarray]
STEP_COUNT, BATCH_SIZE, DRAW_COUNT, NOISE_SIZE = 3000, 64, 8, 4
QUANTILES = np.array([0.02, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.98])


def compute_energy_score(y: Tensor, draws: Tensor) -> Tensor:
    count = draws.shape[1]
    spread = (draws[:, None] - draws[:, :, None]).norm(dim=-1).sum((1, 2)) / (count * (count - 1))
    return ((draws - y[:, None]).norm(dim=-1).mean(1) - spread / 2).mean()


def fit_network(
    loss: Callable[[Tensor, Tensor], Tensor] | None,
    train: Rows,
    validation: Rows,
    weight_decay: float,
    input_noise: float,
) -> Sampler:
    """Train an MLP, and keep its best weights on `validation`. None is the Gaussian likelihood."""
    (x, y), held_out = ([torch.tensor(a).float() for a in rows] for rows in (train, validation))
    inputs, outputs = x.shape[1] + (NOISE_SIZE if loss else 0), y.shape[1] * (1 if loss else 2)
    net = create_mlp(inputs, 64, 64, 64, outputs, activation=nn.SiLU)

    def predict_normal(x: Tensor) -> torch.distributions.Normal:
        mean, scale = net(x).chunk(2, -1)
        return torch.distributions.Normal(mean, nn.functional.softplus(scale) + 1e-3, False)

    def sample(x: Tensor, count: int) -> Tensor:
        if loss is None:
            return predict_normal(x).sample((count,)).movedim(0, 1)
        noise = torch.randn(len(x), count, NOISE_SIZE)
        return net(torch.cat([x[:, None].expand(-1, count, -1), noise], -1))

    optimizer = torch.optim.AdamW(net.parameters(), 1e-2, weight_decay=weight_decay, fused=True)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEP_COUNT)
    checkpoints = []
    for step, rows in enumerate(torch.randint(len(x), (STEP_COUNT, BATCH_SIZE)), 1):
        batch = x[rows] + input_noise * torch.randn(BATCH_SIZE, x.shape[1])
        optimizer.zero_grad()
        if loss is None:
            (-predict_normal(batch).log_prob(y[rows]).mean()).backward()
        else:
            loss(y[rows], sample(batch, DRAW_COUNT)).backward()
        optimizer.step()
        decay.step()
        if step % 100 == 0:
            with torch.no_grad(), torch.random.fork_rng([]):
                torch.manual_seed(0)  # every checkpoint is scored on the same noise
                score = compute_energy_score(held_out[1], sample(held_out[0], 16)).item()
            checkpoints.append((score, {k: v.clone() for k, v in net.state_dict().items()}))
    net.load_state_dict(min(checkpoints, key=lambda checkpoint: checkpoint[0])[1])
    return lambda x, count: sample(torch.tensor(x).float(), count).detach().numpy()


def fit_per_column(
    fit: Callable[..., Sampler], train: Rows, validation: Rows, **settings
) -> Sampler:
    """Fit a method for scalar targets to each column, which suffices for the marginal scores."""
    samplers = [
        fit(*(Rows(x, y[:, i]) for x, y in (train, validation)), **settings)
        for i in range(train.y.shape[1])
    ]
    return lambda x, count: np.stack([sample(x, count) for sample in samplers], -1)


def fit_ngboost(train: Rows, validation: Rows, max_depth: int, learning_rate: float) -> Sampler:
    from ngboost import NGBRegressor
    from sklearn.tree import DecisionTreeRegressor

    tree = DecisionTreeRegressor(max_depth=max_depth)
    model = NGBRegressor(Base=tree, n_estimators=1000, learning_rate=learning_rate, verbose=False)
    model.fit(*train, *validation, early_stopping_rounds=30)
    return lambda x, count: model.pred_dist(x, model.best_val_loss_itr + 1).sample(count).T


def fit_quantiles(train: Rows, validation: Rows, **settings: float) -> Sampler:
    """Draws interpolate the sorted quantiles linearly."""
    import lightgbm

    def fit_quantile(level: float) -> lightgbm.Booster:
        options = {"objective": "quantile", "alpha": level, "verbose": -1, "num_threads": 1}
        data, held_out = lightgbm.Dataset(*train), lightgbm.Dataset(*validation)
        stop = lightgbm.early_stopping(50, verbose=False)
        return lightgbm.train(options | settings, data, 2000, [held_out], callbacks=[stop])

    models = [fit_quantile(level) for level in QUANTILES]

    def sample(x: np.ndarray, count: int) -> np.ndarray:
        quantiles = np.sort([model.predict(x) for model in models], 0).T
        curves = (make_interp_spline(QUANTILES, row, k=1) for row in quantiles)
        return np.stack([curve(np.random.rand(count)) for curve in curves])

    return sample


def fit_treeffuser(train: Rows, validation: Rows, **settings: float) -> Sampler:
    """It holds out its own validation rows, so it gets both sets."""
    from treeffuser import Treeffuser

    model = Treeffuser(n_jobs=1, seed=np.random.randint(1000), **settings)
    model.fit(*(np.concatenate(pair) for pair in zip(train, validation, strict=True)))
    return lambda x, count: model.sample(x, count, n_parallel=count).T


def list_settings(**choices: tuple[float, ...]) -> list[Settings]:
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


NETWORK_SETTINGS = list_settings(weight_decay=(0.01, 0.2), input_noise=(0, 0.1))
METHODS: dict[str, tuple[Callable[..., Sampler], list[Settings]]] = {
    "CT": (partial(fit_network, CTLoss()), NETWORK_SETTINGS),
    "energy score": (partial(fit_network, compute_energy_score), NETWORK_SETTINGS),
    "Gaussian": (partial(fit_network, None), NETWORK_SETTINGS),
    "NGBoost": (
        partial(fit_per_column, fit_ngboost),
        list_settings(max_depth=(3, 6), learning_rate=(0.03, 0.1)),
    ),
    "quantile LightGBM": (
        partial(fit_per_column, fit_quantiles),
        list_settings(num_leaves=(8, 48), min_data_in_leaf=(5, 20)),
    ),
    "Treeffuser": (
        partial(fit_per_column, fit_treeffuser),
        list_settings(num_leaves=(16, 64), learning_rate=(0.1, 0.3)),
    ),
}
