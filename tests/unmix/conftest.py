"""Simulated mixtures with known answers."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from hsqtool.cube.core import Cube
from hsqtool.cube.meta import Meta


class Mixture(NamedTuple):
    axis: np.ndarray
    spectra: np.ndarray
    amounts: np.ndarray
    data: np.ndarray

    @classmethod
    def of(cls, axis, spectra, amounts, noise, seed=0):
        spectra = np.array(spectra) / np.max(spectra, 1, keepdims=True)
        clean = amounts @ spectra
        return cls(axis, spectra, amounts, np.random.default_rng(seed).normal(clean, noise).astype("f4"))

    def cube(self, **meta):
        return Cube.from_array(self.data, Meta(wavelength_nm=self.axis, **meta))

    def worst_angle_deg(self, found):
        found, truth = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (found, self.spectra))
        table = np.degrees(np.arccos(np.clip(truth @ found.T, -1, 1)))
        return table[linear_sum_assignment(table)].max()


def peak(axis, centre, width):
    return np.exp(-0.5 * ((axis - centre) / width) ** 2)


@pytest.fixture
def mixture():
    """Make overlapping peaks in random amounts, some of them zero, or in the amounts given."""

    def make(count=3, shape=(30, 40), noise=0.005, *, amounts=None, baseline=0.0):
        rng, axis = np.random.default_rng(1), np.arange(450, 701, 10.0)
        if amounts is None:
            amounts = rng.random((*shape, count)) * (rng.random((*shape, count)) < 0.7)
        spectra = [peak(axis, centre, 28) + baseline for centre in np.linspace(500, 650, amounts.shape[2])]
        return Mixture.of(axis, spectra, amounts, noise)

    return make


@pytest.fixture
def mouse():
    """Make two dyes that always lie over autofluorescence. They are zero below 690 and 750 nm."""

    def make(seed=0, noise=0.02):
        axis, (y, x) = np.arange(650, 851, 20.0), np.mgrid[:70, :110]
        spectra = [1 / (1 + ((axis - 640) / 60) ** 2), peak(axis, 730, 24) * (axis >= 690)]
        spectra.append(peak(axis, 790, 24) * (axis >= 750))
        body = (np.hypot((y - 35) / 30, (x - 55) / 52) < 1) * (0.8 + 0.004 * x)
        spots = [height * peak(np.hypot(y - 35, x - column), 0, 5) for height, column in ((1.2, 35), (0.9, 72))]
        return Mixture.of(axis, spectra, np.stack([body, *spots], -1), noise, seed)

    return make
