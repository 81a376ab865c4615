"""The function of ``correct-probe``."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from hsqtool.cube.core import Cube
from hsqtool.cube.errors import DataError, about, note, refuse_misuse
from hsqtool.cube.inputs import PathLike
from hsqtool.cube.match import check_quantity, check_same_bands, curve_at, wavelengths_of
from hsqtool.cube.meta import Meta
from hsqtool.cube.parallel import Progress
from hsqtool.cube.reader import AS_STATED, CubeLike, ReadOptions, open_cube
from hsqtool.cube.result import Result
from hsqtool.cube.scale import check_same_scale
from hsqtool.cube.signal import on_one_scale
from hsqtool.invert import defaults
from hsqtool.invert.concentrations import Amounts, combined, unmixed
from hsqtool.invert.escape import escape
from hsqtool.invert.forward import ForwardModel
from hsqtool.invert.measurements import MAX_VALUES, fibres_of
from hsqtool.invert.properties import KnownTissues, fitted_probe, read_tissues
from hsqtool.invert.results import ENDS
from hsqtool.invert.setup import ProbeSetup, check_simulated_probe, read_setup
from hsqtool.invert.store import check_photons, forward_model
from hsqtool.numerics.arrays import Floats
from hsqtool.optics.fitted import DRAWS
from hsqtool.optics.plan import Plan

_DYED = {"both": (1.0, 1.0), "top": (1.0, 0.0), "bottom": (0.0, 1.0)}
_ROULETTE_WEIGHT = 0.01
_LEAST_REFERENCE_SIGNAL = 3
"""In standard errors."""
_NO_AMOUNT = "the correction is too vague, the fibres disagree, too few bands are valid, or the signal is negative"
_REMEDY = "the properties do not fix the correction; give invert-layers spectra that reach the excitation"


@dataclass(frozen=True, eq=False, kw_only=True)
class CorrectedProbe(Result):
    """The result of `correct_probe`.

    Attributes
    ----------
    concentrations
        With a library: a row for each measurement and excitation, and a named band for each fluorophore and for the
        ends of its 95% interval. Those that the reference holds are in µM, and the others in the library's units.
    """

    concentrations: Cube | None = None


@dataclass(frozen=True, eq=False)
class _Spectra:
    """A cube's ``(row, band)`` values, what each row is, and the fields of its `escape.FibreEscape`."""

    cube: Cube
    values: Floats
    fibre: NDArray[np.intp]
    tissue: NDArray[np.intp]
    excitation_nm: Floats
    escape: Floats
    error: Floats
    draws: Floats

    def amounts(self, library: Floats) -> Amounts:
        return unmixed(self.values, self.escape, self.error, self.draws, library)

    def channels(self) -> list[tuple[int, bytes]]:
        """Return what a row must share with its reference: its fibre and its excitations."""
        return [(int(fibre), nm.round(1).tobytes()) for fibre, nm in zip(self.fibre, self.excitation_nm, strict=True)]


def correct_probe(
    source: CubeLike,
    *,
    properties: CubeLike,
    excitation_nm: float | None = None,
    dye_in: defaults.DyeLayers | None = None,
    library: CubeLike | None = None,
    reference: CubeLike | None = None,
    reference_properties: CubeLike | None = None,
    reference_uM: Mapping[str, float] | None = None,
    thickness_mm: float | None = None,
    probe: ProbeSetup | PathLike | None = None,
    max_uncertainty: float = defaults.MAX_UNCERTAINTY,
    photons: float = defaults.FLUORESCENCE_PHOTONS,
    seed: int = 0,
    reading: ReadOptions = AS_STATED,
    threads: int | None = None,
    progress: Progress | None = None,
) -> CorrectedProbe:
    """Free a fibre probe's fluorescence of the tissue's absorption and scattering.

    The result is ``F / E``, where ``E`` is what the fibre would collect from a fluorophore whose absorption at the
    excitation, times its quantum yield, is 1/mm. ``E`` is traced by Monte Carlo through the fitted tissue.

    Parameters
    ----------
    source
        Dark-subtracted point spectra, shape (row, band): the probe's fibres in order, or labelled ``separation_mm``.
        The labels ``name`` and ``time_min`` choose among several measurements in `properties`.
    properties
        The result of `invert_layers` for the same spots, or a table of known properties with the same names.
    excitation_nm
        For spectra that state none.
    dye_in
        The layers that hold the fluorophores: ``both``, evenly; ``top``; or ``bottom``. By default both, but a
        concentration in two layers needs it stated.
    library
        Named emission spectra of the pure fluorophores, as this instrument records them.
    reference, reference_properties, reference_uM
        A one-layer phantom's fluorescence and properties, and what it holds, by the library's names.
    thickness_mm, probe
        For properties that are a table, which get the probe's phase function and index. A result of `invert_layers`
        in HDF5 has its own.
    max_uncertainty
        A value is NaN if the 95% interval of its correction reaches further than this share.
    photons, seed
        For each wavelength that is traced.

    Returns
    -------
    CorrectedProbe
        Intrinsic fluorescence, with the rows and bands of the source, and its ``standard_error`` as an extra. NaN stays
        NaN, and so are the spectra of a measurement whose fit failed.
    """
    _check_options(dye_in, library, (reference, reference_properties, reference_uM), max_uncertainty)
    check_photons(photons, defaults.LEAST_FLUORESCENCE_PHOTONS)
    plan = Plan(int(photons), seed, roulette_weight=_ROULETTE_WEIGHT, threads=threads)
    signals = [reading.open(source)] + ([] if reference is None else [open_cube(reference)])
    cube, *phantom = on_one_scale(signals)
    fitted = open_cube(properties)
    setup = _setup(probe, fitted)
    tissues = read_tissues(fitted, setup, thickness_mm)
    refuse_misuse(
        (tissues.layers == 1 and dye_in not in (None, "both"), f"--dye-in: {fitted.name} has one layer"),
        (
            tissues.layers == 2 and reference is not None and dye_in is None,
            "a concentration depends on which layers hold the dye, which the spectra cannot tell; give --dye-in",
        ),
    )
    names, curves = ([], None) if library is None else _library(open_cube(library), cube, reference_uM or {})
    model = forward_model(setup, photons=_model_photons(fitted), threads=threads, progress=progress)
    standard = None
    if reference_properties is not None:
        standard = _reference(phantom[0], open_cube(reference_properties), cube, model, excitation_nm, plan)
    spectra = _traced(cube, tissues, model, excitation_nm, dye_in or "both", plan.replace(progress=progress))
    if tissues.layers == 2 and dye_in is None:
        note("the fluorophores are taken to fill both layers evenly; if they lie in one, give --dye-in")

    result = _intrinsic(spectra, max_uncertainty)
    if curves is None:
        return result
    amounts = spectra.amounts(curves)
    if standard:
        amounts = amounts.over(_units(standard, spectra, curves, names, reference_uM or {}))
    else:
        note(
            "without --reference, amounts are in the library's units, and the fibres are taken to be equally sensitive"
        )
    names = [f"{name}_uM" if name in (reference_uM or ()) else name for name in names]
    table, figures = _concentrations(spectra, amounts, names, max_uncertainty)
    return dataclasses.replace(result, concentrations=table, figures={**result.figures, "measurements": figures})


def _check_options(dye_in: str | None, library: Any, reference: tuple[Any, Any, Any], max_uncertainty: float) -> None:
    given = [part is not None for part in reference]
    refuse_misuse(
        (dye_in not in (None, *get_args(defaults.DyeLayers)), f"--dye-in is both, top or bottom, not {dye_in}"),
        (any(given) and not all(given), "--reference, --reference-properties and --reference-uM go together"),
        (any(given) and library is None, "--reference needs --library"),
        (all(given) and not reference[2], "--reference-uM: name what the reference holds"),
        (not all(0 < uM < np.inf for uM in (reference[2] or {}).values()), "--reference-uM must be above zero"),
        (not 0 <= max_uncertainty <= 1, f"--max-uncertainty: {max_uncertainty} is not between 0 and 1"),
    )


def _setup(probe: ProbeSetup | PathLike | None, fitted: Cube) -> ProbeSetup:
    own = fitted_probe(fitted)
    if own and probe is None:
        return own
    setup = read_setup(probe)
    if own and setup.traced() != own.traced():
        raise DataError(f"{fitted.name}: was fitted for another probe; leave out --probe to use its own")
    return setup


def _model_photons(fitted: Cube) -> float | None:
    """Return the photons of the model that the properties were fitted with, so that it is found in the cache."""
    steps = [step for step in fitted.meta.history if step.get("command") == "invert-layers"]
    return steps[-1].get("options", {}).get("photons") if steps else None


def _library(table: Cube, like: Cube, reference_uM: Mapping[str, float]) -> tuple[list[str], Floats]:
    names = [str(name) for name in table.meta.row_label.get("name", ())]
    if not names or not all(names) or len(set(names)) < len(names):
        raise DataError(f"{table.name}: needs a header that gives each spectrum its own name")
    if absent := reference_uM.keys() - set(names):
        raise DataError(f"{table.name}: has no spectrum '{min(absent)}' for --reference-uM; it has {', '.join(names)}")
    return names, curve_at(like, table)


def _excitations(cube: Cube, stated_nm: float | None) -> Floats:
    """Return the ``(row, band)`` excitation of each value."""
    label = cube.meta.row_label.get("excitation_nm")
    own = cube.meta.excitation_nm if label is None else label[:, None]
    if own is None or own.dtype.kind not in "iuf" or np.isnan(own).all():
        refuse_misuse((stated_nm is None, f"{cube.name}: states no excitation; give --excitation-nm"))
        own = np.array(stated_nm)
    elif stated_nm is not None and not np.allclose(own, stated_nm, atol=0.5):
        raise DataError(f"{cube.name}: states another excitation than --excitation-nm {stated_nm:g}; leave that out")
    return np.broadcast_to(own.astype(np.float64), cube.shape[::2])


def _traced(
    cube: Cube, tissues: KnownTissues, model: ForwardModel, stated_nm: float | None, dye_in: str, plan: Plan
) -> _Spectra:
    """Read spectra, and trace each tissue that they were measured on."""
    check_quantity(cube, "fluorescence", "counts", remedy="give a probe's dark-subtracted fluorescence")
    if cube.shape[1] != 1 or cube.shape[0] * cube.shape[2] * DRAWS > 4 * MAX_VALUES:
        raise DataError(f"{cube.name}: needs to be point spectra, with up to {4 * MAX_VALUES // DRAWS:,} values")
    check_simulated_probe(cube.meta, model.setup, cube.name)
    emission_nm = wavelengths_of(cube, "a probe's model")
    excitation_nm = _excitations(cube, stated_nm)
    fibre = fibres_of(cube, model.setup)
    which = tissues.of_rows(cube)
    values = cube.values().load()[:, 0].astype(np.float64)
    transmitted, error = np.full((2, *values.shape), np.nan)
    draws = np.zeros((DRAWS, *values.shape))
    used = np.unique(which)
    for done, number in enumerate(used, 1):
        rows = np.flatnonzero(which == number)
        tissue = tissues.tissues[number]
        own_nm, lit_by = np.unique(excitation_nm[rows], return_inverse=True)
        with about(tissues.name):
            bands = np.flatnonzero(np.isfinite(tissue.at(emission_nm)).all(axis=1))
            is_known = bands.size and np.isfinite(tissue.at(own_nm)).all()
        if is_known:
            found = escape(
                model, tissue, own_nm, emission_nm[bands], np.array(_DYED[dye_in]), plan.replace(progress=None)
            )
            each = lit_by.reshape(len(rows), -1)[:, bands], np.arange(len(bands)), fibre[rows, None]
            transmitted[rows[:, None], bands] = found.value[each]
            error[rows[:, None], bands] = found.error[each]
            draws[:, rows[:, None], bands] = found.draws[:, *each]
        if plan.progress:
            plan.progress(done, len(used))
    if np.isnan(transmitted).all():
        raise DataError(
            f"{tissues.name}: has NaN at the excitation; give the result of invert-layers as HDF5, which keeps the"
            " whole tissue, and any --chromophore a table that reaches the excitation"
        )
    return _Spectra(cube, values, fibre, which, excitation_nm, transmitted, error, draws)


def _reference(
    cube: Cube, properties: Cube, like: Cube, model: ForwardModel, stated_nm: float | None, plan: Plan
) -> _Spectra:
    check_same_bands(like, cube)
    check_same_scale([like, cube])
    tissues = read_tissues(properties, model.setup, None)
    if len(tissues.tissues) > 1:
        raise DataError(f"{properties.name}: holds {len(tissues.tissues)} measurements, and a reference is one")
    return _traced(cube, tissues, model, stated_nm, "both", plan)


def _intrinsic(spectra: _Spectra, max_uncertainty: float) -> CorrectedProbe:
    error = np.hypot(spectra.error, np.sqrt(np.mean(spectra.draws**2, axis=0)))
    is_vague = 2 * error > max_uncertainty
    if count := np.count_nonzero(is_vague):
        note(f"{count:,} of {error.size:,} values are NaN, as the properties do not fix their correction")
    values = np.where(is_vague, np.nan, spectra.values / spectra.escape)[:, None]
    typical = float(np.nanmedian(error))
    note(f"the correction's standard error is typically {typical:.0%}")
    own = spectra.cube.meta.with_new_values()
    meta = own.replace(
        quantity="intrinsic_fluorescence",
        units=f"{own.units}/mm" if own.units else None,
        extra={"standard_error": np.float32(np.abs(values) * error[:, None])},
    )
    cube = Cube.from_array(np.float32(values), meta, name=spectra.cube.name)
    return CorrectedProbe(cube=cube, figures={"correction_error": typical}, remedy=_REMEDY)


def _units(
    standard: _Spectra, spectra: _Spectra, library: Floats, names: list[str], reference_uM: Mapping[str, float]
) -> Amounts:
    """Return the amount that 1 µM gives in each row of `spectra`. Other components get only even fibres."""
    rows = {channel: row for row, channel in enumerate(standard.channels())}
    if len(rows) < len(standard.values) or not rows.keys() >= set(spectra.channels()):
        raise DataError(
            f"{standard.cube.name}: needs one spectrum for each fibre and excitation of {spectra.cube.name}"
        )
    found = standard.amounts(library)
    first = names.index(next(iter(reference_uM)))
    columns = [column if name in reference_uM else first for column, name in enumerate(names)]
    value = np.where(found.value > _LEAST_REFERENCE_SIGNAL * found.noise, found.value, np.nan)[:, columns]
    for name, column in zip(names, columns, strict=True):
        if name in reference_uM and np.isnan(value[:, column]).all():
            raise DataError(f"{standard.cube.name}: shows no {name}; check the library and the reference")
    divisors = np.array([reference_uM.get(name, np.nanmedian(value[:, first])) for name in names])
    units = Amounts(
        value / divisors, found.noise[:, columns] / divisors, found.own_error[:, columns], found.draws[..., columns]
    )
    return units.of_rows(np.array([rows[channel] for channel in spectra.channels()]))


def _concentrations(
    spectra: _Spectra, amounts: Amounts, names: list[str], max_uncertainty: float
) -> tuple[Cube, list[dict[str, Any]]]:
    """Combine the fibres of each measurement and excitation. Return the table, and its entries in a report."""
    own = spectra.cube.meta
    labels = {key: value for key, value in own.row_label.items() if key != "separation_mm"}
    if len(set(spectra.channels())) == len(spectra.values) and len(set(labels.get("name", ()))) > 1:
        del labels["name"]  # the fibres' own
    keys = [spectra.tissue, *(labels[key] for key in ("name", "time_min", "excitation_nm") if key in labels)]
    groups: dict[tuple[str, ...], list[int]] = {}
    for row, key in enumerate(zip(*(each.astype(str) for each in keys), strict=True)):
        groups.setdefault(key, []).append(row)
    tables = np.array([combined(amounts.of_rows(np.array(rows)), max_uncertainty) for rows in groups.values()])
    labels = {
        key: value[[rows[0] for rows in groups.values()]]
        for key, value in labels.items()
        if all(len(set(value[rows].astype(str))) == 1 for rows in groups.values())
    }
    labels.setdefault("name", np.full(len(groups), "measurement"))
    if len(groups) == 1:
        for name, (value, low, high) in zip(names, tables[0], strict=True):
            note(f"{name} {value:.4g} (95%: {low:.4g} to {high:.4g})")
    if count := np.count_nonzero(np.isnan(tables[..., 0])):
        note(f"{count} of {tables[..., 0].size} amounts are NaN: {_NO_AMOUNT}")

    figures = [
        {key: value[group] for key, value in labels.items()}
        | {
            name: dict(zip(("value", "low", "high"), ends, strict=True))
            for name, ends in zip(names, table, strict=True)
        }
        for group, table in enumerate(tables)
    ]
    bands = np.array([name + end for name in names for end in ("", *ENDS)])
    meta = Meta(band_name=bands, row_label=labels, quantity="concentration", history=own.history, time_min=own.time_min)
    return Cube.from_array(tables.reshape(len(tables), -1), meta, name=spectra.cube.name), figures
