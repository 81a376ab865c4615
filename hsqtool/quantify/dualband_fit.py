"""Fitting the dual-band exponents and unit spectrum to phantoms."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, note
from hsqtool.cube.match import bands_within, curve_at
from hsqtool.cube.meta import Meta
from hsqtool.quantify.dualband import DualBand, attenuation, unmix
from hsqtool.quantify.dualband_uncertainty import tried_on_tissue
from hsqtool.quantify.scoring import across_folds, brief, score
from hsqtool.quantify.splits import LeaveOut, groups
from hsqtool.quantify.study import Study

_LARGEST_EXPONENT = 8.0


@dataclass(frozen=True)
class DualBandOptions:
    """Choices for the fit. Bands are ``(low, high)`` in nm, ends included.

    Attributes
    ----------
    excitation_nm
        The reflectance band that stands in for the excitation, which the filter may not reach. By default
        within 10 nm of the study's excitation, if that is known and was measured, and else the first 20 nm.
    emission_nm
        By default within 10 nm of the peak.
    dilutions
        Pure solutions, whose slope gives the shape of the unit spectrum.
    background
        Other spectra to fit beside it, such as autofluorescence.
    """

    excitation_nm: tuple[float, float] | None = None
    emission_nm: tuple[float, float] | None = None
    fit_nm: tuple[float, float] = (0, np.inf)
    dilutions: Study | None = None
    background: Cube | None = None


def _axis(study: Study) -> Cube:
    return Cube.from_array(study.fluorescence, Meta(wavelength_nm=study.wavelength_nm), name=study.name)


def _excitation_band(study: Study) -> tuple[float, float]:
    nm, excitation_nm = study.wavelength_nm, study.setup.excitation_nm
    if excitation_nm is None or excitation_nm < nm[0] + 10:
        return nm[0], nm[0] + 20
    nearest = nm[np.abs(nm - excitation_nm).argmin()]
    return nearest - 10, nearest + 10


def _undetermined(study: Study, blue_nm: NDArray[np.float64], red_nm: NDArray[np.float64]) -> DataError:
    return DataError(
        f"{study.name}: its reflectances at {blue_nm[0]:g}-{blue_nm[-1]:g} and {red_nm[0]:g}-{red_nm[-1]:g} nm do not"
        " determine the two exponents. Put --excitation-band-nm where the light excites; if it is there, the phantoms"
        " need absorbers that tell these bands apart, or use the network"
    )


def _line(study: Study) -> NDArray[Any]:
    """Return the intercept and slope of fluorescence against concentration in each band."""
    if len(study.phantoms) < 3 or len(set(study.concentration_uM)) < 2:
        raise DataError(f"{study.name}: a dilution series needs at least three solutions, of different concentrations")
    return np.polynomial.polynomial.polyfit(study.concentration_uM, study.fluorescence, 1)


def dilution_report(dilutions: Study, emission_nm: tuple[float, float]) -> dict[str, float]:
    """Return the linearity of the emission band's mean against concentration, and the detection limit.

    The limit is 3.3 standard deviations of the residuals over the slope.
    """
    bands, truth = bands_within(_axis(dilutions), emission_nm, "the emission band"), dilutions.concentration_uM
    (intercept, slope), signal = _line(dilutions)[:, bands].mean(1), dilutions.fluorescence[:, bands].mean(1)
    if not slope > 0:
        raise DataError(f"{dilutions.name}: fluorescence in the emission band does not rise with concentration")
    residuals = signal - intercept - slope * truth
    return {
        "slope_per_uM": slope,
        "intercept": intercept,
        "r_squared": 1 - residuals.var() / signal.var(),
        "largest_deviation_uM": np.abs(residuals).max() / slope,
        "detection_limit_uM": 3.3 * residuals.std(ddof=2) / slope,
    }


def fit_dualband(study: Study, options: DualBandOptions | None = None) -> DualBand:
    """Fit the exponents, by least squares on the logarithm of equation 1, and the unit spectrum.

    The mean corrected spectrum of blanks and controls, if it stands out, becomes a second basis spectrum.
    """
    options, axis, nm, truth = options or DualBandOptions(), _axis(study), study.wavelength_nm, study.concentration_uM
    if np.count_nonzero(dosed := truth > 0) < 4:
        raise DataError(f"{study.name}: fitting two exponents needs at least four phantoms above zero concentration")
    peak, fitted = nm[study.peak_band()], bands_within(axis, options.fit_nm, "the fit")
    fitted = fitted[fitted >= study.unlit]
    study.check_media()
    blue = bands_within(axis, options.excitation_nm or _excitation_band(study), "the excitation band")
    red = bands_within(axis, options.emission_nm or (peak - 10, peak + 10), "the emission band")
    reflectances, glow = (
        np.array([study.reflectance[:, band].mean(1) for band in (blue, red)]),
        study.fluorescence[:, fitted],
    )
    if not reflectances.min() > 0:
        raise DataError(f"{study.name}: a phantom's reflectance is not above zero in the excitation or emission band")
    terms = np.c_[np.ones(dosed.sum()), np.log(reflectances[:, dosed].T)]
    kept = Cube.from_array(glow, Meta(wavelength_nm=nm[fitted]), name=study.name)
    pure = None
    if options.dilutions:
        slope = Cube.from_array(
            _line(options.dilutions)[1:],
            Meta(wavelength_nm=options.dilutions.wavelength_nm),
            name=options.dilutions.name,
        )
        pure = curve_at(kept, slope)[0]
    others, other_names = np.empty((0, len(fitted))), []
    if options.background:
        others = curve_at(kept, options.background)
        other_names = list(
            options.background.meta.row_label.get("name", [f"background_{row}" for row in range(len(others))])
        )

    divisor = np.ones(len(truth))
    for _ in range(3):  # the basis and the exponents depend on each other, but weakly
        corrected = glow / divisor[:, None]
        blank = corrected[~dosed].mean(0) if not dosed.all() else np.zeros(len(fitted))
        unit = truth @ (corrected - blank) / (truth @ truth) if pure is None else pure
        basis, names = np.vstack([unit, others]), ["photosensitizer", *other_names]
        unexplained = np.linalg.norm(blank - unmix(blank.astype(np.float32), basis) @ basis) if unit.any() else 0
        if unexplained > max(0.3 * np.linalg.norm(blank), 0.02 * np.linalg.norm(corrected[dosed], axis=1).min()):
            basis, names = np.vstack([basis, blank]), [*names, "autofluorescence"]
        amounts = unmix(glow[dosed].astype(np.float32), basis)[:, 0] if unit.any() else np.zeros(1)
        if not amounts.min() > 0:
            raise DataError(
                f"{study.name}: a phantom above zero concentration shows none of the photosensitizer's fluorescence"
            )
        level, *exponents = np.linalg.lstsq(terms, np.log(amounts / truth[dosed]))[0]
        if np.linalg.matrix_rank(terms, 1e-3) < 3 or np.abs(exponents).max() > _LARGEST_EXPONENT:
            raise _undetermined(study, nm[blue], nm[red])
        divisor = attenuation(*reflectances, exponents=exponents).astype(float)
    basis[0] *= np.exp(level)
    training_range = {
        "concentration_uM": [truth.min(), truth.max()],
        "excitation_reflectance": [reflectances[0].min(), reflectances[0].max()],
        "emission_reflectance": [reflectances[1].min(), reflectances[1].max()],
        "wavelength_nm": nm.tolist(),
    }
    details = {"conditions": study.conditions, "training_range": training_range}
    return DualBand(nm[fitted], basis, np.array(names), np.array(exponents), nm[blue], nm[red], details, study.name)


def score_dualband(model: DualBand, study: Study) -> dict[str, Any]:
    """Score a correction on a study's pixels."""
    glow, bounce, _ = study.pixels
    return score(study, model.on_spectra(study.wavelength_nm, glow, bounce, extrapolate=True)[0])


def score_fold(study: Study, test: list[int], options: DualBandOptions | None) -> dict[str, Any]:
    """Score the `test` phantoms with a correction fitted to all others; NaN if those cannot be fitted."""
    try:
        model = fit_dualband(study.only([index for index in range(len(study.phantoms)) if index not in test]), options)
    except DataError as error:
        note(f"dual-band is not scored on a fold: {error}")
        return score(study.only(test), np.full(len(study.only(test).pixels[2]), np.nan))
    return score_dualband(model, study.only(test))


def train_dualband(
    study: Study, options: DualBandOptions | None = None, *, leave_out: LeaveOut = "phantom", seed: int = 0
) -> tuple[DualBand, dict[str, Any]]:
    """Fit to every phantom, and try it on tissue. Return the model, and a report with its cross-validation."""
    model = fit_dualband(study, options)
    trial = tried_on_tissue(model, study, seed=seed)
    uncertainty = trial.uncertainty._asdict()
    folds = {name: {"dualband": score_fold(study, test, options)} for name, test in groups(study, leave_out).items()}
    report: dict[str, Any] = {
        "training": score_dualband(model, study),
        "cross_validation": across_folds(leave_out, folds, ["dualband"]),
        "uncertainty": uncertainty,
        "median_error_on_tissue": trial.median_error,
    }
    scores = {
        "training": brief(report["training"]),
        f"leave_out_{leave_out}_mae_uM": report["cross_validation"]["mae_uM"]["dualband"],
    }
    if options and options.dilutions:
        emission_nm = model.emission_nm[0] - 1e-3, model.emission_nm[-1] + 1e-3
        report["dilutions"] = scores["dilutions"] = dilution_report(options.dilutions, emission_nm)
    return replace(model, details={**model.details, "uncertainty": uncertainty, "scores": scores}), report
