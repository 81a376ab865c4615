"""Tissues of known saturation for oximetry.py, traced photon by photon.

They are the families of tissue_cases.py, so nothing but the tables of haemoglobin, water, fat and melanin is shared
with the model that ``hsqtool oximetry`` learns from.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import tissue_cases as cases
from scipy.interpolate import CubicSpline

from hsqtool.optics import materials
from hsqtool.optics.media import layered
from hsqtool.optics.plan import Plan
from hsqtool.optics.probe import Source
from hsqtool.optics.simulate import simulate

TRACED_NM = np.r_[410:731:5, 740:981:20].astype(float)
PHOTONS = 24_576
COUNTS = {"soft": 40, "skin": 60, "mucosa": 20, "hypoxic": 20} | dict.fromkeys(
    ("graded blood", "blood film", "saline film", "unplanned absorber", "distorted haemoglobin", "strong"), 10
)
DYE_UM = (1, 16)
STRONG_DYE_UM = (32, 64)


def _body(rng, nm, group):
    body = cases.Body.draw(rng, nm)
    if group != "hypoxic":
        return body
    saturation = rng.uniform(0, 0.4)
    return replace(body, saturation=saturation, whole_blood_mua=materials.blood_mua(nm, saturation=saturation))


def trace(group, rng, threads):
    """Draw one tissue that holds PpIX, and return its reflectance and what it is made of."""
    nm = TRACED_NM + rng.normal(0, cases.OFFSET_SD_NM)
    body = _body(rng, nm, group)
    structure = cases.FAMILIES["soft" if group == "hypoxic" else group].draw(rng, body)
    layers = structure.layers
    dye_mua = cases.log_uniform(rng, *(STRONG_DYE_UM if group == "strong" else DYE_UM)) * cases.PPIX.dye.mua(nm)
    n = rng.uniform(1.35, 1.42)
    g = rng.uniform(0.75, 0.92)
    media = layered(
        thickness_mm=[layer.thickness_mm for layer in layers],
        n=[layer.n or n for layer in layers],
        g=g,
        mua_per_mm=np.column_stack([layer.mua_per_mm + layer.dyed * dye_mua for layer in layers]),
        mus_per_mm=np.column_stack([layer.musp_per_mm for layer in layers]) / (1 - g),
    )
    plan = Plan(photons=PHOTONS, seed=int(rng.integers(2**31)), roulette_weight=cases.ROULETTE_WEIGHT, threads=threads)
    found = simulate(media, source=Source(kind="wide-field"), plan=plan).totals["diffuse_reflectance"]
    return {
        "group": group,
        "reflectance": found.value,
        "saturation": body.saturation,
        "musp_per_mm": structure.musp_per_mm,
        "blood_percent": _blood_percent(body, layers[-2] if group == "skin" else layers[-1]),
        "melanin_percent": _melanin_percent(body, layers[0]) if group == "skin" else 0.0,
    }


def _blood_percent(body, layer):
    """Return the blood in a layer that `Body.mua` made, from its absorption in the green."""
    green = np.argmin(abs(body.nm - 550))
    bloodless = body.mua(blood=0, water=0.7)[green]
    return 100 * (layer.mua_per_mm[green] - bloodless) / (body.mua(blood=1, water=0.7)[green] - bloodless)


def _melanin_percent(body, epidermis):
    """Return the melanosomes that would absorb as much at 600 nm, in an epidermis of 0.1 mm."""
    melanin_mua = np.interp(600, body.nm, epidermis.mua_per_mm - body.mua(blood=0, water=0.3))
    return 100 * melanin_mua / materials.melanin_mua(600) * epidermis.thickness_mm / 0.1


def tissues(folder: Path, *, seed: int, threads: int | None = None):
    """Return the columns of `trace` for the tissues of `COUNTS`. They are traced once, and kept in `folder`."""
    path = folder / f"oximetry-{seed}.npz"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        rows = [
            trace(group, cases.generator(seed, "oximetry", group, index), threads)
            for group, count in COUNTS.items()
            for index in range(count)
        ]
        np.savez(path, **{key: np.array([row[key] for row in rows]) for key in rows[0]})
    with np.load(path) as stored:
        return dict(stored)


def through_filters(reflectance, centre_nm, fwhm_nm):
    """Return ``(tissue, band)`` reflectance in Gaussian bands, from that at `TRACED_NM`."""
    fine_nm = np.arange(TRACED_NM[0], TRACED_NM[-1] + 1)
    weights = 2.0 ** -np.square(2 * (fine_nm[:, None] - centre_nm) / fwhm_nm)
    return CubicSpline(TRACED_NM, reflectance, axis=1)(fine_nm) @ (weights / weights.sum(0))
