"""The function of ``invert-layers``."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, about, note, refuse_misuse
from hsqtool.cube.inputs import PathLike
from hsqtool.cube.parallel import Progress
from hsqtool.cube.reader import AS_STATED, CubeLike, ReadOptions, open_cube
from hsqtool.cube.result import Result
from hsqtool.cube.writer import with_step
from hsqtool.invert import defaults, notes, results
from hsqtool.invert.batch import fit_each
from hsqtool.invert.calibration import Calibration, check_collected
from hsqtool.invert.chromophores import read_chromophores
from hsqtool.invert.forward import PROPERTIES, ForwardModel
from hsqtool.invert.joint import Assumptions, check_thickness
from hsqtool.invert.measurements import Measurements, read_measurements
from hsqtool.invert.results import InvertedLayers, NoFitError
from hsqtool.invert.setup import ProbeSetup, check_simulated_medium, read_setup
from hsqtool.invert.store import check_photons, forward_model
from hsqtool.invert.tissue import Bounds, Tissue
from hsqtool.optics.device import DeviceChoice, photon_device

Tables = CubeLike | Sequence[CubeLike]
_NETWORK_REMEDY = "the networks need every fibre, with values like those that they were trained on; try --method joint"


@dataclass(frozen=True, kw_only=True)
class _JointOptions:
    """The options of `invert_layers` that only the joint method takes. None and False mean that one was not given."""

    tissue: str | None
    exact_model: bool
    fwhm_nm: float | None
    fit_thickness: bool
    fit_gain: bool
    thickness_error: float | None
    gain_error: float | None
    chromophore: Tables | None
    top_chromophore: Tables | None
    bound: Bounds | None
    fix: Mapping[str, float] | None
    max_uncertainty: float | None
    max_misfit: float | None


def invert_layers(
    source: CubeLike,
    *,
    thickness_mm: float | None = None,
    probe: ProbeSetup | PathLike | None = None,
    calibration: Calibration | CubeLike | None = None,
    standard: CubeLike | None = None,
    method: defaults.InversionMethod = defaults.METHOD,
    layers: int = defaults.LAYERS,
    tissue: str | None = None,
    exact_model: bool = False,
    fwhm_nm: float | None = None,
    fit_thickness: bool = False,
    fit_gain: bool = False,
    thickness_error: float | None = None,
    gain_error: float | None = None,
    chromophore: Tables | None = None,
    top_chromophore: Tables | None = None,
    bound: Bounds | None = None,
    fix: Mapping[str, float] | None = None,
    max_uncertainty: float | None = None,
    max_misfit: float | None = None,
    photons: float | None = None,
    device: DeviceChoice = "auto",
    seed: int = 0,
    reading: ReadOptions = AS_STATED,
    threads: int | None = None,
    progress: Progress | None = None,
) -> InvertedLayers:
    """Find the absorption and reduced scattering of two layers, or of one, from a fibre probe's spectra.

    The joint method fits ``gain * R(mua1, musp1, mua2, musp2, thickness)`` to all fibres and wavelengths at once. ``R``
    is the probe's `forward_model`, and the properties follow the laws of `Tissue`. Priors stand in for what the data
    cannot fix, and the intervals hold their doubt.

    Parameters
    ----------
    source
        Point spectra, shape (fibre, band), or a batch labelled with ``name`` and ``separation_mm``. They are collected
        fractions, unless there is a `calibration` or `fit_gain`. NaN is left out. A simulation of another probe is
        refused.
    thickness_mm
        The top layer's, for measurements that have no label ``thickness_mm``.
    probe
        Its description, or a TOML file or scene with one. By default the calibration's, or else the built-in one.
    calibration
        The result of `calibrate_probe`.
    standard
        The dark-subtracted spectra of a reflectance standard, to divide by.
    method
        ``joint``, or the paper's ``two-stage``, which takes none of the options from `tissue` to `max_misfit`.
    layers
        1 or 2.
    tissue
        The kind of tissue that gives the priors, such as ``skin`` or ``mucosa``; see `Tissue`.
    exact_model
        For simulations: assume power laws, dissolved haemoglobin, true tables, the probe file's index and phase
        function and a perfect spectrometer. Without a calibration or `fit_gain`, the gain and thickness are exact too.
    fwhm_nm
        The spectrometer's resolution. By default it is that which the source states, or else is fitted.
    fit_thickness, fit_gain
        Fit the thickness; fit one unknown factor on all the data.
    thickness_error, gain_error
        Relative standard deviations of the thickness and of each fibre. By default they are 35%, and the calibration's
        or 3%. The scale that the fibres share has 15%, or 8% with a calibration. `exact_model` takes 5% for the
        thickness, or with neither a calibration nor `fit_gain`, no errors at all.
    chromophore, top_chromophore
        More absorbers for the bottom and the top layer: the names of built-in ones, or tables of named spectra in 1/mm
        for a unit amount.
    bound, fix
        By a parameter's name: its ``(low, high)`` bounds, where None keeps an end; its fixed value.
    max_uncertainty, max_misfit
        When to give NaN, as in `Assumptions`.
    photons, device
        For building the model of a new probe. By default the photons are the calibration's.
    seed
        For training the two-stage networks.

    Returns
    -------
    InvertedLayers
        Spectra in 1/mm, shape (row, 1, band). Each measurement has a row for each property and, from the joint method,
        for the low and then the high ends of their 95% intervals. What the data do not determine is NaN, with a note.

    Raises
    ------
    NoFitError
        If the joint method gives no value at all.

    Examples
    --------
    >>> from hsqtool.cube import Meta
    >>> nm = np.arange(400, 601, 10.0)
    >>> spectra = forward_model().reflectance([[0.1, 1.5, 0.1, 1.5]] * len(nm), 0.3).T
    >>> result = invert_layers(Cube.from_array(spectra, Meta(wavelength_nm=nm)), layers=1, exact_model=True)
    >>> [round(float(value), 2) for value in np.asarray(result)[:2, 0, 0]]
    [0.1, 1.5]
    """
    options = _JointOptions(
        tissue=tissue,
        exact_model=exact_model,
        fwhm_nm=fwhm_nm,
        fit_thickness=fit_thickness,
        fit_gain=fit_gain,
        thickness_error=thickness_error,
        gain_error=gain_error,
        chromophore=chromophore,
        top_chromophore=top_chromophore,
        bound=bound,
        fix=fix,
        max_uncertainty=max_uncertainty,
        max_misfit=max_misfit,
    )
    _check_method(method, layers, thickness_mm, options)
    _check_values(options)
    check_photons(photons)

    if calibration is not None and not isinstance(calibration, Calibration):
        calibration = Calibration.from_cube(open_cube(calibration))
    setup = _setup(probe, calibration)
    if calibration and photons is None:
        photons = calibration.photons
    cube = reading.open(source)
    measurements = read_measurements(cube, setup, None if standard is None else open_cube(standard))
    if exact_model or method == "two-stage":
        check_simulated_medium(cube.meta, setup, cube.name)
    measurements = dataclasses.replace(measurements, cube=with_step(cube, "invert-layers", photons=photons))
    if calibration:
        measurements = calibration.apply(measurements)
    elif not fit_gain:
        check_collected(measurements, setup)

    def load_model() -> ForwardModel:
        return forward_model(setup, photons=photons, threads=threads, device=photon_device(device), progress=progress)

    if method == "two-stage":
        return _two_stage(measurements, thickness_mm, seed, load_model)
    return _joint(measurements, thickness_mm, layers, calibration, options, load_model, threads, progress)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _check_method(method: str, layers: int, thickness_mm: float | None, options: _JointOptions) -> None:
    refuse_misuse(
        (method not in get_args(defaults.InversionMethod), f"--method is joint or two-stage, not {method}"),
        (layers not in (1, 2), f"--layers is 1 or 2, not {layers}"),
    )
    if method == "two-stage":
        for name, value in vars(options).items():
            refuse_misuse((value is not None and value is not False, f"{_flag(name)} is for --method joint"))
    needs_two = method == "two-stage" or thickness_mm is not None or options.fit_thickness or options.thickness_error
    refuse_misuse((layers == 1 and needs_two, "--layers: one layer has no thickness, and is for --method joint"))


def _check_values(options: _JointOptions) -> None:
    for name in ("thickness_error", "gain_error", "max_uncertainty", "max_misfit"):
        share = getattr(options, name)
        refuse_misuse((share is not None and not 0 <= share <= 1, f"{_flag(name)}: {share} is not between 0 and 1"))
    bounded, fixed = set(options.bound or ()), set(options.fix or ())
    refuse_misuse(
        (bounded & fixed, f"--fix: {', '.join(sorted(bounded & fixed))} is given twice"),
        (
            "thickness_mm" in bounded | fixed and not options.fit_thickness,
            "thickness_mm: state it with --thickness-mm, or bound it with --fit-thickness",
        ),
        (options.exact_model and options.tissue, "--exact-model has no priors, so it takes no --tissue"),
        (options.fwhm_nm is not None and "fwhm_nm" in bounded | fixed, "--fwhm-nm: the resolution is given twice"),
        ("gain" in bounded and not options.fit_gain, "bounds on the gain need --fit-gain"),
    )


def _setup(probe: ProbeSetup | PathLike | None, calibration: Calibration | None) -> ProbeSetup:
    if probe is None and calibration:
        return calibration.setup
    setup = read_setup(probe)
    if calibration and calibration.setup.traced() != setup.traced():
        given = "the one given" if isinstance(probe, ProbeSetup) else probe
        raise DataError(
            f"{calibration.cube.name}: was made for another probe than {given}; leave out --probe to use its own"
        )
    return setup


def _thicknesses(measurements: Measurements, default_mm: float | None) -> list[float | None]:
    """Return each measurement's thickness, if it is known."""
    found = measurements.thicknesses_mm(default_mm)
    with about(measurements.cube.name):
        for thickness in found:
            if thickness is not None:
                check_thickness(thickness)
    return found


def _all_stated(thicknesses: Sequence[float | None], remedy: str) -> list[float]:
    refuse_misuse((None in thicknesses, f"the top layer needs a thickness: give {remedy}"))
    return [thickness for thickness in thicknesses if thickness is not None]


def _joint(
    measurements: Measurements,
    thickness_mm: float | None,
    layers: int,
    calibration: Calibration | None,
    options: _JointOptions,
    load_model: Callable[[], ForwardModel],
    threads: int | None,
    progress: Progress | None,
) -> InvertedLayers:
    tissue = _tissue(measurements, layers, options)
    thicknesses = _thicknesses(measurements, thickness_mm) if layers == 2 else [None] * len(measurements)
    uses_thickness = layers == 2 and not options.fit_thickness
    if uses_thickness:
        _all_stated(thicknesses, "--thickness-mm, a label thickness_mm, or --fit-thickness")
    has_one_fibre = np.count_nonzero(np.isfinite(measurements.values).any(axis=(0, 2))) == 1
    assumed = _assumptions(options, calibration, has_one_fibre=has_one_fibre)
    model = load_model()
    fits = []
    for fit in fit_each(model, tissue, measurements, thicknesses, assumed, threads=threads):
        fits.append(fit)
        if progress:
            progress(len(fits), len(measurements))
    residual = results.residual_cube(measurements, fits)
    if all(np.isnan(fit.spectra).all() for fit in fits):
        raise NoFitError(f"{measurements.cube.name}: {'. '.join(fits[0].problems)}", residual)

    notes.note_fits(measurements, tissue, fits)
    if has_one_fibre and model.setup.gamma is None and "gamma" not in tissue.bounds:
        note("one fibre can hardly tell scattering from the phase function; if gamma is known, give --fix gamma=VALUE")
    return InvertedLayers(
        cube=results.properties_cube(measurements, tissue, fits, model.setup),
        figures={"measurements": results.figures(measurements, tissue, fits)},
        parameters=results.parameters_cube(measurements, tissue, fits),
        residual=residual,
    )


def _tissue(measurements: Measurements, layers: int, options: _JointOptions) -> Tissue:
    chromophores = []
    for layer, tables in ((1, options.top_chromophore), (2, options.chromophore)):
        for table in _listed(tables):
            chromophores += read_chromophores(table, measurements.cube, layer)
    fixed = {name: (value, value) for name, value in (options.fix or {}).items()}
    fwhm_nm = measurements.cube.meta.fwhm_nm if options.fwhm_nm is None else options.fwhm_nm
    if "fwhm_nm" in {*fixed, *(options.bound or ())} or np.isnan(np.asarray(fwhm_nm, np.float64)).any():
        fwhm_nm = None
    return Tissue(
        measurements.wavelength_nm,
        layers=layers,
        chromophores=tuple(chromophores),
        bounds={**(options.bound or {}), **fixed},
        fit_gain=options.fit_gain,
        kind=options.tissue,
        exact=options.exact_model,
        fwhm_nm=fwhm_nm,
    )


def _listed(tables: Tables | None) -> Sequence[CubeLike]:
    if tables is None:
        return []
    return [tables] if isinstance(tables, str) or not isinstance(tables, Sequence) else tables


def _assumptions(options: _JointOptions, calibration: Calibration | None, *, has_one_fibre: bool) -> Assumptions:
    """Fill in the errors that were not stated."""
    if calibration:
        assumed = Assumptions.from_calibration(calibration)
    elif options.exact_model and not options.fit_gain:  # only a simulation gives collected fractions without a gain
        assumed = Assumptions(gain_error=0.0, thickness_error=0.0)
    else:
        assumed = Assumptions(shared_gain_error=defaults.ASSUMED_SCALE_ERROR, gain_pattern=0.0)  # of no phantoms
    if options.exact_model and assumed.thickness_error:
        assumed = dataclasses.replace(assumed, thickness_error=defaults.MEASURED_THICKNESS_ERROR)
    if has_one_fibre:
        assumed = dataclasses.replace(assumed, max_uncertainty=defaults.ONE_FIBRE_MAX_UNCERTAINTY)
    for name in ("gain_error", "thickness_error", "max_uncertainty", "max_misfit"):
        if (stated := getattr(options, name)) is not None:
            assumed = dataclasses.replace(assumed, **{name: stated})
    return dataclasses.replace(assumed, fit_thickness=options.fit_thickness)


def _two_stage(
    measurements: Measurements, thickness_mm: float | None, seed: int, load_model: Callable[[], ForwardModel]
) -> InvertedLayers:
    from hsqtool.invert.two_stage import TwoStage

    thicknesses = _all_stated(_thicknesses(measurements, thickness_mm), "--thickness-mm, a label thickness_mm")
    model = load_model()
    networks = {mm: TwoStage.of(model, mm, seed=seed) for mm in dict.fromkeys(thicknesses)}
    inverted = [
        networks[mm].invert(values, measurements.wavelength_nm)
        for values, mm in zip(measurements.values, thicknesses, strict=True)
    ]

    def cube_of(stage: str) -> Cube:
        return results.spectra_cube(measurements, np.array([each[stage] for each in inverted]), PROPERTIES)

    note(
        "the two-stage method is far less accurate than the joint one, and does not check that its result explains"
        " the data; docs/two-layer.md has the figures"
    )
    return InvertedLayers(
        cube=cube_of("fit"),
        remedy=_NETWORK_REMEDY,
        first_network=Result(cube=cube_of("1nn"), remedy=_NETWORK_REMEDY),
        both_networks=Result(cube=cube_of("2nn"), remedy=_NETWORK_REMEDY),
    )
