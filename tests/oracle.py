"""CT in float64 with one function call for each pair, sharing no code with the product."""

import math
from collections import Counter
from functools import cache

import numpy as np


def normalize_rows(x):
    return np.array([row / (math.sqrt(sum(v * v for v in row)) or 1.0) for row in x])


def compute_squared_distance(a, b):
    difference = a - b
    return float(difference @ difference)


COSTS = {
    "sqeuclidean": compute_squared_distance,
    "euclidean": lambda a, b: math.sqrt(compute_squared_distance(a, b)),
    "cosine": lambda a, b: 1 - float(a @ b) / math.sqrt(float(a @ a) * float(b @ b)),
    "manhattan": lambda a, b: float(np.abs(a - b).sum()),
}


def get_sharpness(spec):
    defaults = {"scaled": (16, 128), "metric": (2, 16, 128)}
    return spec.sharpness or defaults.get(spec.navigator, (1,))


def create_navigator(spec, weights, variance):
    if spec.navigator == "fixed":
        return lambda a, b: compute_squared_distance(a, b) / spec.temperature
    if spec.navigator == "lopsided":
        return lambda a, b: float((np.exp(weights["gain"]) * (a - 0.5 * b) ** 2).sum())
    if spec.navigator in ("scaled", "metric"):
        w = np.exp(weights.get("log_w", 0))
        v = 2 * (w * w * variance).sum()
        return lambda a, b: compute_squared_distance(w * a, w * b) / v

    def apply_mlp(a, b):
        x = (a - b) ** 2
        for i in range(sum(name.startswith("bias") for name in weights)):
            x = np.where(x > 0, x, 0.01 * x) if i else x
            x = weights[f"weight_{i}"] @ x + weights[f"bias_{i}"]
        return float(x[0])

    return apply_mlp


def apply_bayes_rule(distances, prior):
    """Normalise each row of prior * exp(-distances). A row without a finite distance is 0."""
    nearest = np.nan_to_num(distances.min(1, keepdims=True), posinf=0)
    masses = prior * np.exp(nearest - distances)
    totals = masses.sum(1, keepdims=True)
    return masses / np.where(totals > 0, totals, 1)


def compute_plans(p, q, cost, navigator, sharpness, allowed, condition_distances=0):
    """Return the cost matrix and both plans. The three functions take two row indices."""
    c, d, is_allowed = (
        np.array([[function(i, j) for j in range(len(q))] for i in range(len(p))])
        for function in (cost, navigator, allowed)
    )
    is_allowed &= np.outer(p, q) > 0
    distances = [np.where(is_allowed, k * d + condition_distances, np.inf) for k in sharpness]
    forward = np.mean([apply_bayes_rule(x, q) for x in distances], 0)
    return c, forward, np.mean([apply_bayes_rule(x.T, p).T for x in distances], 0)


def compute_mean_cost(c, plan, weights):
    """Average over the rows that have a partner."""
    weights = weights * (plan.sum(1) > 0)
    return weights @ (c * plan).sum(1) / (weights.sum() or 1)


def measure_spreads(pool, real_count):
    """Return the spread of each column of the pooled points. The real ones come first."""
    spreads = []
    for column in pool.T:
        spread, counts, tail = column.std(), Counter(column), int(0.1 * len(column))
        is_tied = max(counts.values()) > int(0.75 * real_count)
        if np.abs(column - column.mean()).mean() < 0.6 * spread and not is_tied:
            spread = (sorted(column)[-1 - tail] - sorted(column)[tail]) / 2 or spread
        if real_count > 1 and len(set(column[:real_count])) == 1:
            spread = max(spread, len(column) ** -0.5 * (counts[column[0]] == real_count))
        spreads.append(spread)
    return np.array(spreads)


def compute_draw_objective(spec, point, detached):
    """Return the value for (N, D) "real" and (N, K, D) "fake", and a number with the gradient."""
    (_, draw_count, width), p = detached["fake"].shape, detached["p"] / detached["p"].sum()
    cost = COSTS[spec.cost or "euclidean"]
    sharpness = spec.sharpness or ((2,) if spec.navigator == "scaled" else get_sharpness(spec))
    detaches_plans = spec.navigator == "scaled" and cost is COSTS["euclidean"]
    forward_weight = len(sharpness) * (1 - (1 - spec.rho) ** 2) / (len(sharpness) + spec.rho)
    factors = 1
    if spec.cost is None and spec.navigator in ("scaled", "metric"):
        pool = np.vstack([detached["real"][p > 0], detached["fake"][p > 0].reshape(-1, width)])
        spreads = measure_spreads(pool, sum(p > 0))
        factors = np.exp(np.log(spreads).mean()) / spreads

    def get_row(source, i):
        points = np.vstack([source["real"][i], source["fake"][i]]) * factors
        return normalize_rows(points) if spec.cost == "cosine" else points

    value = total = 0
    for i in range(len(p)):
        current, fixed = get_row(point, i), get_row(detached, i)
        plan_points = fixed if detaches_plans else current
        for s in range(1, draw_count + 1):
            others = [j for j in range(1, draw_count + 1) if j != s]
            choosers = (1, current[0], plan_points[0], point), (-1, fixed[s], fixed[s], detached)
            for sign, source, plan_source, weights in choosers:
                navigator = create_navigator(spec, weights, fixed.var(0))
                costs = np.array([cost(source, current[j]) for j in others])
                distances = np.array([[navigator(plan_source, plan_points[j]) for j in others]])
                plan = np.mean([apply_bayes_rule(k * distances, 1)[0] for k in sharpness], 0)
                mixed = forward_weight * plan @ costs + (1 - forward_weight) * costs.mean()
                total += sign * p[i] * mixed / draw_count
                value += (1 if sign > 0 else -0.5) * p[i] * costs.mean() / draw_count
    return value, total


class Problem:
    """Two sets and their metadata. `point` has "real", "fake", "p", "q" and navigator weights."""

    def __init__(self, spec, point, labels=None, conditions=None, critic=False):
        self.spec, self.critic = spec, critic
        self.cost = spec.cost or (
            "cosine" if critic else "sqeuclidean" if spec.paper else "euclidean"
        )
        self.detached = detached = self.normalize(point)
        sizes = len(detached["real"]), len(detached["fake"])
        self.labels = labels or [[0] * size for size in sizes]
        self.conditions = [np.zeros((size, 1)) for size in sizes]
        if conditions is not None:
            pool = self.pool(*(np.reshape(x, (len(x), -1)) for x in conditions))
            real_count = sum(detached["p"] > 0)
            scale = math.sqrt(len(pool) / pool.shape[1]) / measure_spreads(pool, real_count)
            self.conditions = [np.reshape(x, (len(x), -1)) * scale for x in conditions]

    def normalize(self, point):
        point = {name: np.asarray(x, float) for name, x in point.items() if x is not None}
        for name, weights in (("real", "p"), ("fake", "q")):
            values = point.get(weights, np.ones(len(point[name])))
            point[weights] = values / values.sum()
            point[name] = (
                normalize_rows(point[name]) if self.critic or self.cost == "cosine" else point[name]
            )
        return point

    def pool(self, real, fake):
        return np.vstack([real[self.detached["p"] > 0], fake[self.detached["q"] > 0]]).astype(float)

    def compute_condition_distances(self, a, b):
        return ((self.conditions[a][:, None] - self.conditions[b]) ** 2).sum(-1)

    def estimate(self, point=None):
        """The published estimator and its plans."""
        current = self.detached if point is None else self.normalize(point)
        real, fake, p, q = (current[name] for name in ("real", "fake", "p", "q"))
        navigator = create_navigator(self.spec, current, p @ (real - p @ real) ** 2)
        c, forward_plan, backward_plan = compute_plans(
            p,
            q,
            lambda i, j: COSTS[self.cost](real[i], fake[j]),
            lambda i, j: navigator(real[i], fake[j]),
            get_sharpness(self.spec),
            lambda i, j: self.labels[0][i] == self.labels[1][j],
            self.compute_condition_distances(0, 1),
        )
        forward = compute_mean_cost(c, forward_plan, p)
        backward = compute_mean_cost(c.T, backward_plan.T, q)
        total = self.spec.rho * forward + (1 - self.spec.rho) * backward
        return {
            "total": total,
            "forward": forward,
            "backward": backward,
            "plans": (forward_plan, backward_plan),
        }

    def compute_units(self):
        """Return the factor on each column, and the variance that the navigator assumes."""
        detached = self.detached
        pool, width = self.pool(detached["real"], detached["fake"]), detached["real"].shape[1]
        if self.spec.cost or self.critic or self.spec.navigator not in ("scaled", "metric"):
            return 1, pool.var(0)
        spreads = measure_spreads(pool, sum(detached["p"] > 0))
        return (2 * width) ** -0.5 / spreads, np.full(width, 0.5 / width)

    def select_surrogates(self, second):
        """List each real point's surrogate, and the fakes that may use that row."""
        p, q = self.detached["p"], self.detached["q"]
        keys = [
            [(label, *row) if w else None for label, row, w in zip(*side, strict=True)]
            for side in zip(self.labels, self.conditions, (p, q), strict=True)
        ]
        ranks = [[side[:i].count(key) for i, key in enumerate(side)] for side in keys]
        shift, actual = len(set(q[q > 0])) > 1, []
        for key, rank in zip(keys[0], ranks[0], strict=True):
            fakes = [j for j, other in enumerate(keys[1]) if key is not None and other == key]
            count = keys[0].count(key)
            stride = math.ceil(count / (len(fakes) or 1))
            row = fakes[(rank // stride + shift + second * count) % len(fakes)] if fakes else None
            actual.append((row, [(rank - other) % stride == 0 for other in ranks[1]]))
        return actual

    def objective(self, point=None):
        """Return the value, and a number whose derivative in `point` is the gradient."""
        spec, detached = self.spec, self.detached
        if not spec.debias:
            return (self.estimate(point)["total"],) * 2
        current = detached if point is None else self.normalize(point)
        (factors, variance), count = self.compute_units(), len(get_sharpness(spec))
        detaches_plans = spec.navigator == "scaled" and self.cost == "euclidean"

        def compute_ct(sides, xs, ys, p, q, weights, allowed, uses=lambda i, j: True):
            """`xs` and `ys` each hold the points with gradients, and detached."""
            navigator, (a, b) = create_navigator(spec, weights, variance), sides

            xs, ys = ([x * factors for x in points] for points in (xs, ys))
            cost = cache(lambda i, j: COSTS[self.cost](xs[0][i], ys[0][j]))
            distance = cache(lambda i, j: navigator(xs[detaches_plans][i], ys[detaches_plans][j]))

            def compute_term_plans(sharpness, allowed):
                return compute_plans(
                    p,
                    q,
                    cost,
                    distance,
                    sharpness,
                    lambda i, j: allowed(i, j) and self.labels[a][i] == self.labels[b][j],
                    self.compute_condition_distances(a, b),
                )

            c, forward_plan, _ = compute_term_plans(get_sharpness(spec), allowed)
            backward_plan = compute_term_plans(
                get_sharpness(spec), lambda i, j: allowed(i, j) and uses(i, j)
            )[2]
            seeking = (1 - spec.rho) ** 2
            sharp = (1 - seeking) * compute_mean_cost(
                c, forward_plan, p
            ) + seeking * compute_mean_cost(c.T, backward_plan.T, q)
            return (
                count * sharp
                + spec.rho * compute_mean_cost(c, compute_term_plans([0], allowed)[1], p)
            ) / (count + spec.rho)

        real, fake = (current["real"], detached["real"]), (current["fake"], detached["fake"])
        choices, across, within = 1 + (len(fake[0]) >= 2 * len(real[0])), 0, 0
        for second in range(choices):
            rows, uses = zip(*self.select_surrogates(second), strict=True)
            p = current["p"] * [0 if j is None else detached["q"][j] for j in rows]
            filters = lambda i, j, rows=rows: rows[i] != j, lambda i, j, uses=uses: uses[i][j]
            surrogates = (detached["fake"][[j or 0 for j in rows]],) * 2
            across += compute_ct((0, 1), real, fake, p, current["q"], current, *filters) / choices
            within += (
                compute_ct((0, 1), surrogates, fake, p, current["q"], detached, *filters) / choices
            )
        within += compute_ct(
            (0, 0), real, (real[1],) * 2, current["p"], detached["p"], detached, lambda i, j: i != j
        )
        return across - within / 2, across - within


def differentiate_numerically(function, x, step=1e-6):
    """Central differences."""
    x = np.array(x, float)
    result = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        up, down = x.copy(), x.copy()
        up[index] += step
        down[index] -= step
        result[index] = (function(up) - function(down)) / (2 * step)
    return result
