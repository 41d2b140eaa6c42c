"""Validation of scalar settings."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np


def check_rho(rho: object) -> float:
    if not isinstance(rho, Real) or not 0 <= float(rho) <= 1:
        raise ValueError(
            f"rho must be a number in [0, 1]: 1 covers modes and 0 seeks them. Received: {rho!r}."
        )
    return float(rho)


def check_positive(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive, finite number. Received: {value!r}.")
    return float(value)


def check_non_negative(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a non-negative, finite number. Received: {value!r}.")
    return float(value)


def check_count(name: str, value: object, minimum: int) -> int:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}. Received: {value!r}.")
    return int(value)


def check_boolean(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False. Received: {value!r}.")


def check_sharpness(sharpness: Sequence[float] | float) -> tuple[float, ...]:
    values = np.ravel(np.array(sharpness, object))
    if not len(values):
        raise ValueError("sharpness is empty. Pass one or more non-negative numbers.")
    return tuple(check_non_negative("Each sharpness", k) for k in values)


def check_widths(name: str, widths: Sequence[int]) -> tuple[int, ...]:
    values = np.ravel(np.array(widths, object))
    if not len(values) or not all(isinstance(n, Integral) and int(n) > 0 for n in values):
        raise ValueError(f"{name} must list positive integers. Received: {widths!r}.")
    return tuple(int(n) for n in values)
