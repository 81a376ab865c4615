"""Measure the probe's forward model, both inversions and correct-probe. docs/probe-validation.md has the results.

Usage: python benchmarks/two_layer.py FOLDER [forward] [tissues] [mistakes] [fluorescence] [paper] [speed]
    [phantoms=DATA_FOLDER]

Simulations are kept in FOLDER, so a second run is quick. ``speed`` needs none, and takes half a minute.
"""

import itertools
import logging
import subprocess
import sys
import time
import zlib
from contextlib import chdir
from pathlib import Path

import numpy as np

from hsqtool.cube.core import Cube, one_blas_thread
from hsqtool.cube.meta import Meta
from hsqtool.cube.reader import open_cube
from hsqtool.cube.writer import write_cube
from hsqtool.invert import Assumptions, Tissue, correct_probe, fit_joint, forward_model, invert_layers
from hsqtool.invert.defaults import ASSUMED_SCALE_ERROR
from hsqtool.invert.two_stage import STAGES, TwoStage
from hsqtool.invert.variants import ProbeMedium
from hsqtool.optics import materials, phase
from hsqtool.optics.absorbers import absorber_mua
from hsqtool.optics.fluorescence import fluorescence as trace_fluorescence
from hsqtool.optics.fluorophores import FLUOROPHORES
from hsqtool.optics.materials import haemoglobin_mua, polystyrene_spheres
from hsqtool.optics.media import layered
from hsqtool.optics.plan import Plan
from hsqtool.optics.simulate import simulate
from hsqtool.optics.tissue import Tissues

NM = np.arange(350, 601, 10.0)
FINE_NM = np.arange(388, 721, 3.0)
BANDS_NM = np.arange(420, 701, 5.0)
MODEL, TISSUE = forward_model(), Tissue(NM, exact=True)
SEPARATIONS = MODEL.setup.probe.separations_mm
PAPER = {"normal": (0.2, 0.7, 1.8), "dysplastic": (0.5, 0.5, 2.7)}  # spheres above and below in %, haemoglobin
ANGLES_DEG = 180 * np.linspace(0, 1, 721) ** 1.5
DRAWS = 10


def kept(name, make):
    path = Path(f"{name}.npy")
    if not path.exists():
        np.save(path, make())
    return np.load(path)


def hsqtool(*arguments):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "hsqtool", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def save(path, values, wavelength_nm, **labels):
    write_cube(Cube.from_array(values, Meta(wavelength_nm=wavelength_nm, row_label=labels)), path, force=True)


def henyey_greenstein(g):
    return (1 - g * g) / (1 + g * g - 2 * g * np.cos(np.radians(ANGLES_DEG))) ** 1.5


def mie(diameter_um, wavelength_nm=550):
    intensity = materials.polystyrene_phase(wavelength_nm, np.cos(np.radians(ANGLES_DEG)), diameter_um=diameter_um)
    return phase.phase_table(ANGLES_DEG, intensity[0])[0]


def two_lobes(g, backward):
    """Return a phase function with a backward lobe, unlike any that the forward model was traced with."""
    return phase.phase_table(ANGLES_DEG, (1 - backward) * henyey_greenstein(g) + backward * henyey_greenstein(-0.3))[0]


def media_of(properties, thickness_mm, table, n):
    """Return ``(set, 4)`` properties as the tracer takes them."""
    g, _ = phase.moments(table)
    return layered(
        thickness_mm=np.column_stack([np.broadcast_to(thickness_mm, len(properties)), [np.inf] * len(properties)]),
        n=n, g=g, n_above=1.46, mua_per_mm=properties[:, [0, 2]], mus_per_mm=properties[:, [1, 3]] / (1 - g),
        phase=0, phase_tables=[table],
    )  # fmt: skip


def traced(name, properties, thickness_mm, table, n, photons):
    """Return ``(set, fibre)`` collected fractions and their relative errors, from a condensed run of its own."""

    def run():
        plan = Plan(photons, seed=zlib.crc32(name.encode()))
        fibres = simulate(media_of(properties, thickness_mm, table, n), probe=MODEL.setup.probe, plan=plan).fibres
        return fibres.value, fibres.relative_error

    return kept(name, run)


def forward():
    """Compare with other runs, on tissues spread over the range on logarithmic scales, in media that it never saw."""
    from scipy.stats import qmc

    low, high = np.array([[0.001, 0.3, 0.005, 0.3, 0.04], [2, 8, 10, 8, 0.8]])  # the first is mua1 times the thickness
    tissues = low * (high / low) ** qmc.LatinHypercube(5, seed=0).random(40)
    tissues[:, 0] /= tissues[:, 4]
    for label, table, n in (
        ("Henyey-Greenstein 0.9", phase.gamma_table(0.9, 1.9), 1.34),
        ("modified Henyey-Greenstein", phase.gamma_table(0.85, 1.5), 1.39),
        ("two lobes", two_lobes(0.88, 0.02), 1.37),
        ("Mie 1 um", mie(1.0), 1.33),
    ):
        medium = ProbeMedium.of_table(table, n)
        value, error = traced(label, tissues[:, :4], tissues[:, 4], table, n, 20_000_000)
        chosen = error < 0.015
        gap, plain = (
            np.log(value / MODEL.reflectance(tissues[:, :4], tissues[:, 4], each))[chosen] for each in (medium, None)
        )
        rms, own, without = (np.sqrt(np.mean(part**2)) for part in (gap, error[chosen], plain))
        print(
            f"{label}, gamma {medium.gamma:.2f}, n {n}: {chosen.sum()} values, mean {gap.mean():+.1%}, RMS {rms:.1%},"
            f" largest {np.abs(gap).max():.1%}; the run's own error {own:.1%}; without gamma and n {without:.1%}"
        )


def described_tissue(kind, rng):
    """Return a tissue that the priors describe: its properties on `FINE_NM`, thickness, saturation and haemoglobin."""
    drawn = Tissues.draw([kind], rng)
    layers = drawn.layers(FINE_NM)
    properties = np.vstack([layers.top_mua, layers.top_musp, layers.mua, layers.musp]).T.astype(float)
    return properties, np.clip(drawn.top_mm.item(), 0.045, 0.7), drawn.saturation.item(), 150 * drawn.blood.item()


def other_tissue(kind, rng, blood=None):
    """Return the same of one with other laws and ranges: cylindrical vessels, unknown pigments, and unlike layers."""
    ratio = FINE_NM / 500
    is_skin = kind == "skin"
    blood = blood or 10 ** rng.uniform(-2.5, -1.5)
    saturation = rng.uniform(0.3, 0.98)
    whole = materials.blood_mua(FINE_NM + rng.normal(0, 0.5), saturation=saturation)
    chords = rng.uniform(0.003, 0.05) * np.sqrt(1 - np.linspace(0.05, 0.95, 10)[:, None] ** 2)
    mua2 = blood * np.sum(-np.expm1(-whole * chords), axis=0) / chords.sum() + 0.7 * materials.water_mua(FINE_NM)
    mua2 += absorber_mua("bilirubin", FINE_NM - rng.uniform(0, 10), concentration_uM=rng.uniform(0, 8))
    mua2 += rng.uniform(0, 0.03) * np.exp((500 - FINE_NM) / rng.uniform(60, 300))
    mua1 = rng.uniform(0.02, 0.3) * np.exp((500 - FINE_NM) / rng.uniform(80, 400))
    mua1 += absorber_mua("carotene", FINE_NM - 8, concentration_uM=rng.uniform(0, 2))
    mua1 += is_skin * 10 ** rng.uniform(-0.3, 1) * np.exp((500 - FINE_NM) / rng.uniform(130, 200))

    def scattering(low, high):
        rayleigh = rng.uniform(0, 0.5)
        return rng.uniform(low, high) * (rayleigh * ratio**-4 + (1 - rayleigh) * ratio ** -rng.uniform(0.3, 1.3))

    musp1, musp2 = (scattering(2.5, 6), scattering(2, 4.5)) if is_skin else (scattering(0.5, 2.5), scattering(1.2, 3))
    thickness_mm = rng.uniform(0.05, 0.13) if is_skin else rng.uniform(0.15, 0.5)
    return np.column_stack([mua1, musp1, mua2, musp2]), thickness_mm, saturation, 150 * blood


def measured(sharp, wavelength_nm, rng):
    """Return ``(fibre, band)`` data through a triangular slit of 3 to 12 nm, with 1% of noise and 1.5% in each gain."""
    slit = np.maximum(1 - np.abs(FINE_NM - wavelength_nm[:, None] - rng.normal(0, 0.7)) / rng.uniform(3, 12), 0)
    blurred = (slit @ sharp / slit.sum(axis=1, keepdims=True)).T
    return blurred * rng.normal(1, 0.01, blurred.shape) * rng.normal(1, 0.015, (len(blurred), 1)) * rng.normal(1, 0.01)


def some_phase_function(rng):
    if rng.random() < 0.5:
        return two_lobes(rng.uniform(0.8, 0.9), rng.uniform(0, 0.025))
    return phase.gamma_table(0.85, rng.uniform(1.55, 2.0), "gegenbauer")


def tissues(count=7, repeats=4, scale=1.0, stretch=1.0):
    """Fit traced skins and mucosae with the defaults, given a thickness that is 5% off, and `stretch` times that."""
    names = ("saturation", "haemoglobin_mg_per_ml", "musp2_500nm_per_mm", "musp1_500nm_per_mm")
    tissue = Tissue(BANDS_NM)
    traced_errors = []
    columns = [list(tissue.parameters).index(name) for name in names]
    for make, kind in itertools.product((described_tissue, other_tissue), ("mucosa", "skin")):
        found, truths, spectra = [], [], []
        for number in range(count):
            name = f"{make.__name__}_{kind}_{number}"
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            properties, thickness_mm, saturation, haemoglobin = make(kind, rng)
            sharp, error = traced(
                name, properties, thickness_mm, some_phase_function(rng), rng.uniform(1.35, 1.42), 6_000_000
            )
            traced_errors.append(error)
            in_bands = np.array([np.interp(BANDS_NM, FINE_NM, column) for column in properties.T])
            for _ in range(repeats):
                stated = np.clip(stretch * thickness_mm * rng.normal(1, 0.05), 0.04, 0.8)
                data = scale * measured(sharp, BANDS_NM, rng)
                fit = fit_joint(
                    MODEL,
                    tissue,
                    data,
                    thickness_mm=stated,
                    assumptions=Assumptions(gain_error=0.02, shared_gain_error=ASSUMED_SCALE_ERROR),
                )
                found.append(fit.parameters[:, columns])
                truths.append([saturation, haemoglobin, *in_bands[[3, 1]][:, BANDS_NM == 500].ravel()])
                spectra.append((in_bands, fit.spectra))
        (value, low, high), truth = np.swapaxes(found, 0, 1), np.array(truths)
        errors = np.abs(value - truth) / np.where([True, False, False, False], 1, truth)
        given = np.isfinite(value)
        held = ((low <= truth) & (truth <= high)).sum(axis=0) / given.sum(axis=0)
        print(
            f"{make.__name__}, {kind}: median errors {np.nanmedian(errors, axis=0).round(3)},"
            f" given {given.mean(axis=0).round(2)}, held {held.round(2)} for {', '.join(names)}"
        )
        score("  spectra, median errors", spectra, np.nanmedian)
    print("the runs' own median error by fibre:", np.median(traced_errors, axis=(0, 1)).round(3))


def mistakes():
    """Fit the same tissues with a wrong scale, and with a wrong thickness."""
    for mistake in ({"scale": 0.8}, {"stretch": 0.5}, {"stretch": 2}):
        print(mistake)
        tissues(repeats=1, **mistake)


def fluorescence():
    """Read 1 µM of PpIX from 0.5 to 5% of blood, against one phantom, with properties that are fitted."""
    ppix = FLUOROPHORES["ppix634"]
    reflected_nm, emitted_nm = np.arange(400, 711, 5.0), np.arange(610, 711, 10.0)
    library = np.array([ppix.emission(emitted_nm), np.exp((610 - emitted_nm) / 60) / 300])
    library = Cube.from_array(library, Meta(wavelength_nm=emitted_nm, row_label={"name": ["ppix", "autofluorescence"]}))
    sensitivity = np.random.default_rng(0).uniform(0.5, 2, (6, 1))

    def glow(name, properties, thickness_mm, table, n, dyed, rng):
        def run():
            at = np.array([np.interp([405, *emitted_nm], FINE_NM, column) for column in properties.T]).T
            media = media_of(at, thickness_mm, table, n)
            plan = Plan(100_000, seed=1, roulette_weight=0.01)
            return trace_fluorescence(media[0], media[1:], dyed, probe=MODEL.setup.probe, plan=plan).total.value[0].T

        values = kept(f"glow_{name}", run) * ([1, 0.5] @ library.load()[:, 0]) * sensitivity
        values *= rng.normal(1, 0.01, values.shape) * rng.normal(1, 0.01, (6, 1))
        return Cube.from_array(values, Meta(wavelength_nm=emitted_nm, excitation_nm=[405] * len(emitted_nm)))

    known = np.array([0.1 + ppix.mua(FINE_NM), 1.5 * 500 / FINE_NM])
    standard = glow(
        "phantom", np.tile(known.T, 2), 0.3, phase.gamma_table(0.9, 1.9), 1.34, [1, 1], np.random.default_rng(0)
    )
    known = Cube.from_array(known, Meta(wavelength_nm=FINE_NM, row_label={"name": ["mua_per_mm", "musp_per_mm"]}))
    for kind, percent in itertools.product(("uniform", "mucosa", "skin"), (0.5, 1.5, 5)):
        name = f"ppix_{kind}_{percent}"
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        properties, thickness_mm, *_ = other_tissue(kind, rng, percent / 100)
        properties[:, 2] += ppix.mua(FINE_NM)
        if is_uniform := kind == "uniform":
            properties[:, :2] = properties[:, 2:]
        medium = some_phase_function(rng), rng.uniform(1.35, 1.42)
        sharp, _ = traced(name, properties, thickness_mm, *medium, 6_000_000)
        reflectance = Cube.from_array(measured(sharp, reflected_nm, rng), Meta(wavelength_nm=reflected_nm))
        layers = {"layers": 1, "tissue": "soft"} if is_uniform else {"thickness_mm": thickness_mm * rng.normal(1, 0.05)}
        fit = invert_layers(reflectance, gain_error=0.02, **layers)
        signal = glow(name, properties, thickness_mm, *medium, [is_uniform, 1], rng)
        start = time.process_time()
        result = correct_probe(
            signal,
            properties=fit,
            dye_in="both" if is_uniform else "bottom",
            library=library,
            reference=standard,
            reference_properties=known,
            reference_uM={"ppix": 1},
        )
        raw = signal.load()[2, 0, 2] / standard.load()[2, 0, 2]
        print(
            f"{kind}, {percent}% blood: {result.concentrations.load()[0, 0, :3].round(2)} µM; uncorrected at 1 mm"
            f" {raw:.2f}; {time.process_time() - start:.1f} CPU s"
        )


def phantom(kind, thickness, is_mie):
    """Return the properties, collected fractions and standard errors of one of the paper's phantoms, (value, band).

    Scattering follows the power law nearest to that of the spheres, with Henyey-Greenstein's phase function or, if
    `is_mie`, with the spheres' own at 475 nm.
    """
    *percents, haemoglobin = PAPER[kind]
    mus, g = polystyrene_spheres(NM, diameter_um=1, percent=1)
    musp = np.exp(np.polyval(np.polyfit(np.log(NM), np.log(mus * (1 - g)), 1), np.log(NM)))
    blood = haemoglobin_mua(NM, mg_per_ml=haemoglobin, saturation=0.9)
    truth = np.array([0.3 * (NM / 500) ** -1.0, percents[0] * musp, blood, percents[1] * musp])
    table = mie(1.0, 475) if is_mie else phase.gamma_table(0.9, 1.9)
    value, error = traced(f"{kind}_{thickness}_{is_mie}", truth.T, thickness, table, 1.34, 10_000_000)
    return truth, value.T, (value * error).T


def score(label, trials, average=np.nanmean):
    """Print the errors of (truth, (value, low, high)) pairs."""
    truth, spectra = (np.array(part) for part in zip(*trials, strict=True))
    errors, known = np.abs(spectra[:, 0] / truth - 1), np.isfinite(spectra[:, 0])
    each = 100 * average(errors, axis=(0, 2))
    covered = (
        ((spectra[:, 1] <= truth) & (truth <= spectra[:, 2])).sum() / known.sum() if spectra.shape[1] > 1 else np.nan
    )
    print(f"{label:48} {each.round(1)} mean {each.mean():.1f}%, covered {covered:.0%}, NaN {1 - known.mean():.0%}")


def paper():
    """Invert the paper's four phantoms, simulated apart from the forward model, with its 5% of uniform noise."""
    rng = np.random.default_rng(0)
    cases = list(itertools.product(PAPER, (0.22, 0.44)))
    exact = Assumptions(gain_error=0, thickness_error=0)
    for is_mie in (False, True):
        trials = {}
        for (kind, thickness), _ in itertools.product(cases, range(DRAWS)):
            truth, clean, error = phantom(kind, thickness, is_mie)
            data = clean * rng.uniform(0.95, 1.05, clean.shape)
            for label, tissue, assumed in (("exact model", TISSUE, exact), ("defaults", Tissue(NM), None)):
                fit = fit_joint(MODEL, tissue, data, thickness_mm=thickness, standard_error=error, assumptions=assumed)
                trials.setdefault(label, []).append((truth, fit.spectra))
            stages = TwoStage.of(MODEL, thickness).invert(data, NM)
            for stage in STAGES:
                trials.setdefault(f"two-stage, {stage}", []).append((truth, stages[stage][None]))
        for label, own in trials.items():
            score(f"{'Mie' if is_mie else 'Henyey-Greenstein'}, {label}", own)


def speed():
    """Time whole commands, on mucosae that the forward model makes."""
    rng = np.random.default_rng(2)
    for wavelength_nm, count in ((BANDS_NM, 192), (np.linspace(420, 700, 1000), 32)):
        sharp = [MODEL.reflectance(other_tissue("mucosa", rng)[0], 0.3) for _ in range(count)]
        data = np.vstack([measured(each, wavelength_nm, rng) for each in sharp])
        save("one.csv", data[:6], wavelength_nm)
        names = np.repeat(range(count), 6).astype(str)
        save("batch.h5", data, wavelength_nm, name=names, separation_mm=SEPARATIONS * count)
        options = ("--thickness-mm", 0.3, "-o", "out.h5")
        one = min(hsqtool("invert-layers", "one.csv", *options) for _ in range(2))
        batch = hsqtool("invert-layers", "batch.h5", *options)
        tissue = Tissue(wavelength_nm)
        start = time.process_time()
        for own in data.reshape(count, 6, -1)[:16]:
            fit_joint(MODEL, tissue, own, thickness_mm=0.3)
        print(
            f"{len(wavelength_nm)} bands: one measurement {one:.2f} s; {count} in {batch:.2f} s"
            f" ({1000 * (batch - one) / (count - 1):.0f} ms each);"
            f" {(time.process_time() - start) / 0.016:.0f} ms of CPU each"
        )


def phantoms(folder):
    """Calibrate on one of Hennessy's 21 measured phantoms, and invert the other 20, through the commands."""
    from scipy.io import loadmat

    data, blood = loadmat(Path(folder, "phantoms.mat"), squeeze_me=True), loadmat(Path(folder, "Hb.mat"))["Hb"]
    nm, mua, musp, hb = data["lambdaMeas"], data["mua"].T / 10, data["mus_p"].T / 10, data["CHbknown"]
    probes = {"0.25 mm": "[probe]\nseparations_mm = [0.25]\n"}  # cores that nearly touch
    probes["0.35 mm"] = "n_above = 1.452\nn = 1.33\n[probe]\nseparations_mm = [0.35]\n"  # as in their scripts
    save("all.csv", data["reflectance"].T, nm)
    save("stock.csv", blood[None, :, 1] / 10, nm, name=["stock_mg_per_ml"])
    fits = {"defaults": (), "their haemoglobin": ("--chromophore", "stock.csv", "--fix", "haemoglobin_mg_per_ml=0")}
    Path("phantoms.csv").write_text("name,reflectance,mua_per_mm,musp_per_mm\nreference,r.csv,known.csv,known.csv\n")
    reference = 0  # without haemoglobin, as they do
    for probe in probes:
        Path("probe.toml").write_text(probes[probe])
        save("r.csv", data["reflectance"].T[[reference]], nm)
        save("known.csv", [mua[reference], musp[reference]], nm, name=["mua_per_mm", "musp_per_mm"])
        hsqtool("calibrate-probe", "phantoms.csv", "--probe", "probe.toml", "--photons", 2e7, "-o", "k.h5")
        for label, options in fits.items():
            outputs = ("--save-parameters", "fit.h5", "-o", "out.h5")
            hsqtool("invert-layers", "all.csv", "--layers", 1, "--calibration", "k.h5", *options, *outputs)
            table, rest = open_cube("fit.h5"), np.arange(21) != reference
            columns = dict(zip(table.meta.band_name, table.load()[:, 0].T, strict=True))
            amount, bloody = columns.get("stock_mg_per_ml", columns["haemoglobin_mg_per_ml"]), rest & (hb > 0)
            spectra = open_cube("out.h5").load().reshape(21, 6, -1)
            scattering, absorbing = (spectra[:, 1] / musp - 1)[rest], amount[bloody] / hb[bloody] - 1
            covered, mua_covered = (
                ((spectra[:, 2 + row] <= true) & (true <= spectra[:, 4 + row]))[rest].sum()
                / np.isfinite(spectra[rest, row]).sum()
                for row, true in ((1, musp), (0, mua))
            )
            in_mua = np.abs(spectra[bloody, 0] / mua[bloody] - 1)[:, nm < 590]
            print(
                f"{probe}, on phantom {reference + 1}, {label}: musp {np.nanmean(np.abs(scattering)):.1%}"
                f" (bias {np.nanmean(scattering):+.1%}, covered {covered:.0%}, NaN {np.isnan(scattering).mean():.0%}),"
                f" mua below 590 nm {np.nanmedian(in_mua):.1%}"
                f" (covered {mua_covered:.0%}, NaN {np.isnan(in_mua).mean():.0%}),"
                f" haemoglobin {np.nanmean(np.abs(absorbing)):.1%} (bias {np.nanmean(absorbing):+.1%},"
                f" NaN {np.isnan(absorbing).sum()}), misfit {np.median(columns['misfit']):.1%}"
            )


if __name__ == "__main__":
    jobs = [job.split("=") for job in sys.argv[2:] or ("forward", "tissues", "fluorescence", "paper", "speed")]
    jobs = [(globals()[name], [Path(path).absolute() for path in paths]) for name, *paths in jobs]
    Path(sys.argv[1]).mkdir(exist_ok=True)
    logging.disable()
    with chdir(sys.argv[1]), one_blas_thread():
        for job, paths in jobs:
            job(*paths)
