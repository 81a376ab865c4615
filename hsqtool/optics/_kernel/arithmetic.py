"""Random numbers, and the geometry and optics that photons need, in float32 and without branches."""

import math
import threading
from typing import Any

import numpy as np
from numba.extending import overload, register_jitable
from numpy import float32 as f4
from numpy import int32 as i4
from numpy import uint32 as u4
from numpy import uint64 as u8

OPTIONS = {"fastmath": {"contract", "nsz", "arcp"}, "error_model": "numpy", "_nrt": False}
per_photon = register_jitable(forceinline=True, no_cfunc_wrapper=True, no_cpython_wrapper=True, **OPTIONS)
_SIMULATED_ATOMIC = threading.Lock()


def add(array: Any, index: Any, value: Any) -> Any:
    """Add to a tally that photons share, and return what it held. Each target compiles its own version."""
    with _SIMULATED_ATOMIC:
        return _add_alone(array, index, value)


def _add_alone(array: Any, index: Any, value: Any) -> Any:
    """Each CPU thread has its own tallies, so this need not be atomic."""
    before = array[index]
    array[index] = before + value
    return before


overload(add, target="cpu", strict=False, jit_options={"forceinline": True, "_nrt": False})(
    lambda array, index, value: _add_alone
)


@per_photon
def lesser(first: Any, second: Any) -> Any:
    """Stand in for `min`, which the CUDA target built into numba cannot compile."""
    return first if first < second else second


@per_photon
def pick(wanted: Any, first: Any, second: Any) -> Any:
    """Choose between values that are both worked out already, which needs no branch."""
    return first if wanted else second


@per_photon
def between(value: Any, first: Any, last: Any) -> Any:
    """Return whether a whole number is from `first` to `last`."""
    return u4(value - first) <= u4(last - first)


@per_photon
def _mix(value: Any) -> Any:
    """Scramble 64 bits, as SplitMix64 does."""
    value = (value ^ (value >> u8(30))) * u8(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> u8(27))) * u8(0x94D049BB133111EB)
    return value ^ (value >> u8(31))


@per_photon
def seed(p: Any, i: Any, counter: Any) -> None:
    """Start the lane's random numbers afresh."""
    first, second = _mix(counter), _mix(counter + u8(0x9E3779B97F4A7C15))
    p.s0[i], p.s1[i], p.s2[i], p.s3[i] = u4(first), u4(first >> u8(32)), u4(second), u4(second >> u8(32))


@per_photon
def _xoshiro(s0: Any, s1: Any, s2: Any, s3: Any) -> tuple[Any, Any, Any, Any]:
    """Return the next state of xoshiro128+, whose output is the sum of a state's first and last words."""
    t2, t3 = u4(s2 ^ s0), u4(s3 ^ s1)
    return u4(s0 ^ t3), u4(s1 ^ t2), u4(t2 ^ u4(s1 << u4(9))), u4(u4(t3 << u4(11)) | u4(t3 >> u4(21)))


@per_photon
def _move_on(p: Any, i: Any, wanted: Any, state: Any) -> None:
    s0, s1, s2, s3 = _xoshiro(state[0], state[1], state[2], state[3])
    p.s0[i], p.s1[i] = pick(wanted, s0, p.s0[i]), pick(wanted, s1, p.s1[i])
    p.s2[i], p.s3[i] = pick(wanted, s2, p.s2[i]), pick(wanted, s3, p.s3[i])


@per_photon
def next_bits(p: Any, i: Any, wanted: Any) -> Any:
    """Return the lane's next 32 random bits. Its generator moves on only if they are `wanted`."""
    state = p.s0[i], p.s1[i], p.s2[i], p.s3[i]
    _move_on(p, i, wanted, state)
    return u4(state[0] + state[3])


@per_photon
def next_two(p: Any, i: Any, wanted: Any) -> tuple[Any, Any]:
    """Return `next_bits` twice, in fewer instructions."""
    first = u4(p.s0[i] + p.s3[i])
    state = _xoshiro(p.s0[i], p.s1[i], p.s2[i], p.s3[i])
    _move_on(p, i, wanted, state)
    return first, u4(state[0] + state[3])


@per_photon
def uniform(bits: Any) -> Any:
    """Return a variate strictly between 0 and 1, from the highest 23 bits."""
    return f4(i4(bits >> u4(9))) * f4(2.0**-23) + f4(2.0**-24)


@per_photon
def centred(bits: Any) -> Any:
    """Return a variate strictly between -1 and 1, from the highest 23 bits."""
    return f4(i4(bits >> u4(9))) * f4(2.0**-22) + f4(2.0**-23 - 1)


@per_photon
def exponential(bits: Any) -> Any:
    """Return minus the logarithm of a uniform variate. The series is good to float32's rounding."""
    word = f4(f4(i4(bits >> u4(1))) + f4(0.5)).view(np.int32)
    exponent = i4(i4(word - i4(0x3F3504F3)) >> i4(23))  # leaves a mantissa from sqrt(1/2) to sqrt(2)
    mantissa = i4(word - i4(exponent << i4(23))).view(np.float32)
    t = (mantissa - f4(1)) / (mantissa + f4(1))
    square = t * t
    series = f4(2) + square * (f4(2 / 3) + square * (f4(2 / 5) + square * f4(2 / 7)))
    return f4(i4(i4(31) - exponent)) * f4(math.log(2)) - t * series


@per_photon
def azimuth(bits: Any) -> tuple[Any, Any]:
    """Return the cosine and sine of a uniform angle, from the series of its half."""
    half = f4(u4(bits).view(np.int32)) * f4(math.pi * 2.0**-32)
    s = half * half
    sine = half * (f4(1) + s * (f4(-1 / 6) + s * (f4(1 / 120) + s * (f4(-1 / 5040) + s * f4(1 / 370_800)))))
    cosine = f4(1) + s * (f4(-1 / 2) + s * (f4(1 / 24) + s * (f4(-1 / 720) + s * f4(1 / 41_420))))
    return cosine * cosine - sine * sine, f4(2) * sine * cosine


@per_photon
def root(square: Any) -> Any:
    """Return the square root, or zero of a negative number."""
    return math.sqrt(square if square > f4(0) else f4(0))


@per_photon
def arc_cosine(cosine: Any) -> Any:
    """Return the angle of a cosine from 0 to 1, by Abramowitz and Stegun's 4.4.46, which is good to 2e-8."""
    high = f4(0.0308918810) + cosine * (f4(-0.0170881256) + cosine * (f4(0.0066700901) - cosine * f4(0.0012624911)))
    middle = f4(0.0889789874) + cosine * (f4(-0.0501743046) + cosine * high)
    return root(f4(1) - cosine) * (f4(1.5707963050) + cosine * (f4(-0.2145988016) + cosine * middle))


@per_photon
def henyey_greenstein(g: Any, variate: Any) -> Any:
    """Return a deflection's cosine for a variate in (-1, 1). This form holds at g = 0, and gives the variate."""
    t = (variate + g) / (f4(1) + g * variate)
    return t + f4(0.5) * g * (f4(1) - t * t)


@per_photon
def deflect(ux: Any, uy: Any, uz: Any, cosine: Any, a: Any, b: Any) -> tuple[Any, Any, Any]:
    """Return the unit vector that has the parts `cosine` along this one, and `a` and `b` across it.

    The orthonormal basis has no special case at the poles.
    """
    sign = f4(1) if uz >= f4(0) else f4(-1)
    along = a * ux + b * uy
    shared = cosine - along / (f4(1) + sign * uz)
    x, y, z = a + ux * shared, b + uy * shared, uz * cosine - sign * along
    rescale = f4(1.5) - f4(0.5) * (x * x + y * y + z * z)  # keeps rounding from building up
    return x * rescale, y * rescale, z * rescale


@per_photon
def fresnel(ratio: Any, cosine: Any) -> tuple[Any, Any]:
    """Return the unpolarised reflectance and the refracted cosine; `ratio` is this side's n over the other's."""
    square = f4(1) - ratio * ratio * (f4(1) - cosine * cosine)
    refracted = root(square)
    across, within = ratio * cosine + refracted, cosine + ratio * refracted
    first, second = (ratio * cosine - refracted) * within, (cosine - ratio * refracted) * across
    both = across * within  # one division serves the two polarisations
    reflectance = f4(0.5) * (first * first + second * second) / (both * both) if square > f4(0) else f4(1)
    matched = ratio == f4(1)
    return f4(0) if matched else reflectance, cosine if matched else refracted


@per_photon
def bin_of(position: Any, last: Any, stretched: Any, bits: Any) -> Any:
    """Return the bin of a position that is given in widths of the first bin."""
    knee = f4(1 << bits)
    octaves = f4(i4(i4(f4(position + knee).view(np.int32) - f4(knee).view(np.int32)) >> i4(23 - bits)))
    position = octaves if stretched else position
    position = lesser(position, last)
    return i4(position if position > f4(0) else f4(0))
