"""Fit y ~ N(0, e^theta) to x ~ N(0, 1) by descent on theta and on the navigator's phi."""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure

from ct_plugins import gaussian_ct, kl_difference
from torchgan_ct import TORCH, CTLoss

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=600)
steps = parser.parse_args().steps


def fit_variance(method):
    """Return theta, phi, the loss, and the closed form at that theta and phi, for each step."""
    torch.manual_seed(0)
    theta, phi = torch.tensor(2.0, requires_grad=True), torch.tensor(2.0, requires_grad=True)
    published = CTLoss.paper(navigator=lambda x, y: (x - y.T) ** 2 / (2 * phi.exp()))
    ct = published if method == "published estimate" else CTLoss()
    optimizer, path = torch.optim.Adam([theta, phi], 0.02), []
    for _ in range(steps):
        exact = gaussian_ct(theta, phi, ops=TORCH).total
        x, y = torch.randn(500), torch.randn(500) * (theta / 2).exp()
        loss = exact if method == "closed form" else ct(x, y)
        path.append([value.item() for value in (theta, phi, loss, exact)])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return torch.tensor(path).T.numpy()


figure = Figure((12, 3), layout="constrained")
axes = figure.subplots(1, 4)
for method in ("published estimate", "closed form", "default"):
    theta, phi, loss, exact = fit_variance(method)
    curves = (theta, phi * (float("nan") if method == "default" else 1), loss, kl_difference(theta))
    for ax, curve in zip(axes, curves, strict=True):
        ax.plot(curve, label=method, linestyle="--" if method == "closed form" else "-")
    print(f"{method}: theta {theta[-50:].mean():.3f}, KL difference {curves[3][-50:].mean():.5f}")
for ax, title in zip(axes, ("theta", "phi", "loss", "KL(x||y) - KL(y||x)"), strict=True):
    ax.set(title=title, xlabel="step")
axes[0].legend()
Path("out").mkdir(exist_ok=True)
figure.savefig("out/gaussian.png")
