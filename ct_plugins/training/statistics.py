"""Per-epoch means of the statistics that `compute_loss` returns."""

import math
from itertools import chain
from operator import truediv


class StatisticsLog:
    """Each statistic's `latest` value, and its [sum, count] for each epoch in `sums`."""

    def __init__(self, sums: list[dict[str, list[float]]] | None = None) -> None:
        self.sums = sums or []
        self.latest: dict[str, float] = {}
        self._is_epoch_open = False

    def record(self, values: dict[str, float]) -> None:
        if not self._is_epoch_open:
            self.sums.append({})
        self.latest, self._is_epoch_open = self.latest | values, True
        for name, value in values.items():
            total, count = self.sums[-1].get(name, (0.0, 0))
            self.sums[-1][name] = [total + value, count + 1]

    def close_epoch(self) -> None:
        self._is_epoch_open = False

    def compute_means(self) -> dict[str, list[float]]:
        """Return each statistic's mean for each epoch; NaN where an epoch lacks it."""
        names = dict.fromkeys(["forward_cost", "backward_cost", *chain(*self.sums)])
        return {k: [truediv(*epoch.get(k, (math.nan, 1))) for epoch in self.sums] for k in names}
