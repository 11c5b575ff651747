"""Norms, activation functions and quantising, a row at a time."""

import math
from typing import Any

import numpy as np

from viz.backends.local.kernel.intrinsics import compiled, floats, read_weight, signed_bytes
from viz.backends.local.kernel.records import GELU, LAYER_NORM, SWIGLU, Record

Floats = Any  # a pointer
f32 = np.float32  # a bare Python number would make the arithmetic around it float64


@compiled
def exp(x: Any) -> Any:
    """To a rounding or two, and in a form that vectorises. Far below zero it is 0, as subnormal numbers are slow."""
    bounded = min(max(x, f32(-60)), f32(80))
    exponent = np.floor(bounded * f32(1 / math.log(2)) + f32(0.5))
    rest = bounded - exponent * f32(math.log(2))
    series = f32(1 / 5040)
    for coefficient in (f32(1 / 720), f32(1 / 120), f32(1 / 24), f32(1 / 6), f32(1 / 2), f32(1), f32(1)):
        series = series * rest + coefficient
    power_of_two = np.int32((np.int32(exponent) + 127) << 23).view(f32)
    return f32(0) if x < f32(-60) else series * power_of_two


@compiled
def normalise(operation: Record, source: Record, target: Record, row: int) -> None:
    """Each run of `head_width` on its own, which is usually the whole row."""
    width = operation.head_width
    gain, bias = floats(operation.weight, 0), floats(operation.bias, 0)
    for start in range(0, source.width, width):
        values = floats(source.address, row * source.stride + start)
        out = floats(target.address, row * target.stride + start)
        mean = squares = f32(0)
        if operation.kind == LAYER_NORM:
            for index in range(width):
                mean += values[index]
            mean /= f32(width)
        for index in range(width):
            squares += (values[index] - mean) * (values[index] - mean)
        scale = f32(1 / math.sqrt(squares / width + operation.epsilon))
        for index in range(width):
            out[index] = (values[index] - mean) * scale * gain[index]
        if operation.bias:
            for index in range(width):
                out[index] += bias[index]


@compiled
def activate(kind: int, values: Floats, other: Floats, width: int) -> None:
    """In place. SwiGLU's `values` are its gate, and `other` is what they gate."""
    if kind == SWIGLU:
        for index in range(width):
            x = values[index]
            values[index] = x * other[index] / (f32(1) + exp(-x))
    elif kind == GELU:
        for index in range(width):
            values[index] *= _normal_cdf(values[index])
    else:
        for index in range(width):
            x = values[index]
            values[index] = x / (f32(1) + exp(f32(-math.sqrt(8 / math.pi)) * (x + f32(0.044715) * x * x * x)))


@compiled
def quantise(operation: Record, target: Record, row: int) -> None:
    """A row of the weight becomes a row of int8 and its scale."""
    encoding, weight, start, width = operation.encoding, operation.weight, row * target.width, target.width
    largest, out = f32(1e-30), signed_bytes(target.address + start)
    for index in range(width):
        largest = max(largest, abs(read_weight(encoding, weight, start + index)))
    floats(operation.scales, 0)[row] = largest / f32(127)
    for index in range(width):
        out[index] = np.int32(np.rint(read_weight(encoding, weight, start + index) * (f32(127) / largest)))


@compiled
def _normal_cdf(x: Any) -> Any:
    """By Abramowitz and Stegun's formula 26.2.17, whose error is under 7.5e-8."""
    t = f32(1) / (f32(1) + f32(0.2316419) * abs(x))
    series = f32(0)
    for coefficient in (f32(1.330274429), f32(-1.821255978), f32(1.781477937), f32(-0.356563782), f32(0.319381530)):
        series = (series + coefficient) * t
    tail = series * exp(f32(-0.5) * x * x) * f32(1 / math.sqrt(2 * math.pi))
    return tail if x < 0 else f32(1) - tail
