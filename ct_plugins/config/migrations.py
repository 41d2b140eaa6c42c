"""The version of the stored formats, and the migrations from earlier versions."""

from collections.abc import Mapping
from typing import Any

FORMAT_VERSION = 5

PAPER_UPGRADE_STEP = (
    "If ct-plugins 0.2.0 or earlier wrote it with paper=True, add navigator='metric', debias=True "
    "to the loss: paper=True now selects the published navigator."
)


def check_version(version: object, description: str) -> int:
    if not isinstance(version, int) or not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"This {description} has format version {version!r}, and this ct-plugins reads "
            f"versions 1 to {FORMAT_VERSION}. If a newer ct-plugins wrote it, upgrade."
        )
    return version


def migrate_spec(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a `CTSpec` from a stored one of any version."""
    settings = dict(stored)
    version = check_version(settings.pop("version", None), "spec")
    if version < 3:
        settings.pop("strays", None)
    is_scaled = settings.get("navigator") == "scaled"
    if version < 4 and is_scaled and tuple(settings.get("sharpness") or ()) == (16, 128):
        settings["sharpness"] = None  # these versions stored the default as an explicit value
    return settings


def migrate_checkpoint(state: dict[str, Any]) -> None:
    """Update the "ct_plugins" entry of a TorchGAN checkpoint in place."""
    version = check_version(state["version"], "checkpoint")
    for loss in state["losses"].values():
        if "own" in loss and version < 5:
            loss["own"]["heads"] = {}
    if version >= 3:
        return
    state["device_random"] = {"cuda": state.pop("cuda_random")}
    for loss in state["losses"].values():
        if "own" in loss:  # each epoch has the sums of both costs and a step count
            sums = [
                {"forward_cost": [forward, count], "backward_cost": [backward, count]}
                for forward, backward, count in loss["own"].pop("costs")
            ]
            loss["own"].update(statistics=sums, average=None)
