"""The accuracy and speed of ``hsqtool oximetry``, beside a per-pixel SciPy fit. docs/oximetry.md quotes it.

python benchmarks/oximetry.py [--seed N] [--folder KEPT] [--only accuracy bands measured speed] [--data FOLDER]

``measured`` needs the public spectra that docs/oximetry.md names, in the folders issa-skin, nist-skin and htc-organs.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import oximetry_cases
import timing
import tissue_cases
from scipy.optimize import least_squares

from hsqtool import Cube, Meta, oximetry, write_cube
from hsqtool.optics import materials

RIG_NM = np.arange(420, 721, 10.0)
FWHM_NM = 10.0
PIXELS = 16
OTHER_BANDS_NM = {"420-960 nm": np.r_[RIG_NM, 740:961:20], "500-600 nm": RIG_NM[8:19], "650-960 nm": np.r_[650:961:10]}


def photographed(tissues, nm, rng):
    """Return ``(tissue, pixel, band)`` reflectance with each tissue's distance and glare, and a camera's noise."""
    clean = oximetry_cases.through_filters(tissues["reflectance"], nm, FWHM_NM)
    _, lit = tissue_cases.disturbed(rng, clean, clean)
    return tissue_cases.Camera(np.ones(1), 1.0).record(rng, lit, lit, PIXELS)[1]


def mapped(spectra, nm, fwhm_nm=None, **options):
    meta = Meta(wavelength_nm=nm, fwhm_nm=fwhm_nm and np.full(len(nm), fwhm_nm))
    return np.asarray(oximetry(Cube.from_array(spectra, meta), **options))


def scipy_fit(nm):
    """Return the usual fit of one spectrum's saturation: diffusion theory with blood, under a filter of melanin."""
    oxy, deoxy = (materials.blood_mua(nm, saturation=saturation) for saturation in (1, 0))
    melanin = 0.1 * materials.melanin_mua(nm)
    water = 0.7 * materials.water_mua(nm)
    boundary = 3.25  # for an index of 1.4

    def residual(guess, spectrum):
        saturation, blood, melanosomes, vessel_mm, power, background, gain = guess
        mua = blood * materials.packed(saturation * oxy + (1 - saturation) * deoxy, vessel_mm) + water + background
        albedo = 1 / (1 + mua / (2 * (nm / 500) ** -power))
        root = np.sqrt(3 * (1 - albedo))
        diffuse = albedo / 2 * (1 + np.exp(-4 / 3 * boundary * root)) * np.exp(-root)  # Farrell et al. 1992
        return gain * diffuse * np.exp(-2 * melanosomes * melanin) / spectrum - 1

    start = [0.7, 0.02, 0.02, 0.02, 1.3, 0.01, 1]
    bounds = [0, 0, 0, 1e-3, 0, 0, 0.5], [1, 0.5, 0.5, 0.2, 3, 0.2, 1.5]
    return lambda spectrum: least_squares(residual, start, bounds=bounds, x_scale=start, args=(spectrum,)).x[0]


def row(*cells):
    print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else cell for cell in cells), "|")


def accuracy(tissues, rng):
    spectra = photographed(tissues, RIG_NM, rng)
    musp = tissues["musp_per_mm"][:, None] * rng.normal(1, 0.05, (len(spectra), 1)) * np.ones(PIXELS)
    plain = mapped(spectra, RIG_NM, FWHM_NM)
    others = [mapped(spectra, RIG_NM), mapped(spectra, RIG_NM, FWHM_NM, fit_gain=True)]
    probed = mapped(spectra, RIG_NM, FWHM_NM, musp_per_mm=musp)
    fitted = np.array(list(map(scipy_fit(RIG_NM), spectra[:, 0])))
    truth = tissues["saturation"][:, None]
    groups = {group: tissues["group"] == group for group in oximetry_cases.COUNTS}
    for low, high in ((0, 3), (3, 8), (8, 30)):
        groups[f"melanin {low}-{high}%"] = (tissues["melanin_percent"] > low) & (tissues["melanin_percent"] <= high)

    row("Saturation", "Error", "Bias", "Stated", "Within 1, beyond 3", "NaN", "Width unstated", "--fit-gain", "SciPy")
    for name, chosen in groups.items():
        error = (plain[..., 0] - truth)[chosen]
        stated = plain[chosen, :, 1]
        honesty = f"{np.mean(abs(error) < stated):.0%}, {np.mean(abs(error) > 3 * stated):.0%}"
        rivals = [np.nanmean(abs(found - truth)[chosen]) for found in (*(o[..., 0] for o in others), fitted[:, None])]
        figures = np.nanmean(abs(error)), np.nanmean(error), float(np.nanmean(stated))
        row(f"{name} ({chosen.sum()})", *figures, honesty, f"{np.isnan(error).mean():.0%}", *rivals)

    row("Amounts", "Median error", "Within 1", "With musp", "Within 1")
    for name, band, group in (
        ("blood", 2, "soft"),
        ("blood", 2, "mucosa"),
        ("blood", 2, "skin"),
        ("melanin", 4, "skin"),
    ):
        amount = tissues[f"{name}_percent"][groups[group], None]
        cells = []
        for found in (plain[groups[group]], probed[groups[group]]):
            error = abs(found[..., band] - amount)
            cells += [f"{np.nanmedian(error / amount):.0%}", f"{np.mean(error < found[..., band + 1]):.0%}"]
        row(f"{name} in {group}", *cells)


def bands(tissues, rng):
    row("Bands", "Soft", "Skin", "Within 1", "Skin that is NaN")
    plain = np.isin(tissues["group"], ["soft", "skin"])
    for name, nm in OTHER_BANDS_NM.items():
        found = mapped(photographed(tissues, nm, rng), nm, FWHM_NM)
        error = abs(found[..., 0] - tissues["saturation"][:, None])
        errors = [np.nanmean(error[tissues["group"] == group]) for group in ("soft", "skin")]
        within = np.mean((error < found[..., 1])[plain[:, None] & np.isfinite(error)])
        row(name, *errors, f"{within:.0%}", f"{np.isnan(error[tissues['group'] == 'skin']).mean():.0%}")


def measured(data):
    table = np.loadtxt(data / "issa-skin/sample800.csv", str, delimiter=",", skiprows=1)
    spectra = table[:, 7:].astype(float)
    nm = RIG_NM[:-2]
    found = mapped(spectra, nm)[:, 0]
    red = spectra[:, nm == 650][:, 0]
    sites = {"face": ["cheek", "chin", "forehead"], "arm": ["back_of_hand", "inner_arm", "outer_arm"]}
    row("Reflectance at 650 nm", "Spectra", "Valid", "Melanin", *sites)
    for low, high in ((0, 0.2), (0.2, 0.3), (0.3, 0.4), (0.4, 0.5), (0.5, 1)):
        tone = (red >= low) & (red < high)
        places = [tone & np.isfinite(found[:, 0]) & np.isin(table[:, 4], names) for names in sites.values()]
        cells = ["{:.2f} ± {:.2f} ({})".format(*np.nanmedian(found[at, :2], 0), at.sum()) for at in places]
        valid = np.isfinite(found[tone, 0]).mean()
        row(f"{low}-{high}", str(tone.sum()), f"{valid:.0%}", f"{np.nanmedian(found[tone, 4]):.1f}%", *cells)

    table = np.loadtxt(data / "nist-skin/repeats.csv", delimiter=",", skiprows=1)
    table = table[(table[:, 0] >= 420) & (table[:, 0] <= 720)]
    found = mapped(table[:, 1:].T, table[:, 0])[:, 0]
    repeats = np.nanmedian(found[:, 0].reshape(-1, 3).std(1, ddof=1))
    print("forearms: {:.2f} ± {:.2f}, repeats within {:.3f}".format(*np.nanmedian(found[:, :2], 0), repeats))

    table = np.genfromtxt(data / "htc-organs/kidney_perfusion.csv", delimiter=",", names=True)
    table = table[table["wavelength_nm"] <= 720]
    nm, *spectra = (table[name] for name in table.dtype.names)
    for name, found in zip(table.dtype.names[1:], mapped(spectra, nm, fit_gain=True)[:, 0], strict=True):
        print(f"{name}: {found[0]:.2f} ± {found[1]:.2f}")


def speed(tissues, rng, megapixels):
    spectra = photographed(tissues, RIG_NM, rng).astype(np.float32)
    fit = scipy_fit(RIG_NM)
    start = time.process_time()
    for spectrum in spectra[::2, 0]:
        fit(spectrum)
    fit_s = (time.process_time() - start) / len(spectra[::2])

    row_of_pixels = np.resize(spectra, (1, 5000, len(RIG_NM)))
    image = np.broadcast_to(row_of_pixels, (round(200 * megapixels), *row_of_pixels.shape[1:]))
    with tempfile.TemporaryDirectory() as folder:
        meta = Meta(wavelength_nm=RIG_NM, quantity="reflectance")
        write_cube(Cube.from_array(image, meta), f"{folder}/r.h5")
        write_cube(Cube.from_array(row_of_pixels, meta), f"{folder}/row.h5")
        command = f"cd {folder}; XDG_CACHE_HOME={folder} hsqtool oximetry -o o.h5"
        print(f"preparing: {timing.once(f'{command} row.h5').seconds:.1f} s")
        seconds, megabytes = timing.best(f"{command} r.h5")
    print(f"{megapixels:g} megapixels: {seconds:.2f} s, {megabytes:.0f} MB")
    print(f"SciPy: {1e3 * fit_s:.1f} ms of CPU a pixel, {fit_s * megapixels * 1e6 / seconds:,.0f} times as long")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=1, help="oximetry was developed on seed 0")
    parser.add_argument("--folder", type=Path, help="keeps the traced tissues")
    parser.add_argument("--only", nargs="+", default=["accuracy", "speed"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--megapixels", type=float, default=20)
    options = parser.parse_args()
    logging.disable()
    with tempfile.TemporaryDirectory() as scratch:
        tissues = oximetry_cases.tissues(options.folder or Path(scratch), seed=options.seed)
    parts = {
        "accuracy": lambda rng: accuracy(tissues, rng),
        "bands": lambda rng: bands(tissues, rng),
        "measured": lambda rng: measured(options.data),
        "speed": lambda rng: speed(tissues, rng, options.megapixels),
    }
    for name in options.only:
        parts[name](np.random.default_rng(options.seed))


if __name__ == "__main__":
    main()
