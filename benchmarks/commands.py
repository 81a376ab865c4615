"""Time every command through each format, a pipe and Python, beside its peer and the cost of copying its bytes.

    python benchmarks/commands.py [--sizes tiny usual large] [--only COMMAND ... formats] [--no-peers]

It prints the tables of docs/performance.md, which gives the method. `large` needs 15 GB of TMPDIR. Set MCML to that
program to time it too. `--sizes full` runs only the main job, on a whole camera frame.
"""

import argparse
import compileall
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import formats
import inputs
import probe_commands
from monte_carlo import SCENES, mci
from timing import best, peer_seconds, shown

import hsqtool
from hsqtool.acquire.virtual.transport import wide_field

SIZES = {"tiny": (48, 64), "usual": (912, 1368), "large": (2880, 4332), "full": (3648, 5472)}
PHOTONS = {"tiny": 10_000, "usual": 1_000_000, "large": 10_000_000}
MEASUREMENTS = {"tiny": 1, "usual": 20, "large": 200}
ROUTES = (*inputs.SUFFIXES, "pipe", "Python")
PEERS = Path(__file__).with_name("peers.py")
RATIO = "a[630:640nm]/a[700nm]"


@dataclass(frozen=True)
class Case:
    """A command on images. `cubes` are its inputs, the main one first, and `python` does the same with their paths."""

    cubes: str
    options: str
    python: Callable
    output: str = "out.{x}"
    has_peer: bool = True


CASES = {
    "info": Case("f", "", hsqtool.info, ""),
    "convert": Case("f", "--bin 4", lambda f: hsqtool.convert(f, bin=4)),
    "calibrate": Case(
        "lamp dark white",
        "--dark dark.{x} --white white.{x}",
        lambda lamp, dark, white: hsqtool.calibrate(lamp, dark=dark, white=white),
    ),
    "predict": Case(
        "f r",
        "--reflectance r.{x} --model ../model.h5 --network compact",
        lambda f, r: hsqtool.predict(f, reflectance=r, model="../model.h5", network="compact"),
    ),
    "correct-dualband": Case(
        "f r",
        "--reflectance r.{x} --model ../dualband.h5",
        lambda f, r: hsqtool.correct_dualband(f, reflectance=r, model="../dualband.h5"),
    ),
    "oximetry": Case("r", "", hsqtool.oximetry),
    "unmix-nmf": Case("mixed", "-k 4", lambda cube: hsqtool.unmix_nmf(cube, components=4)),
    "unmix-mcr": Case("mixed", "-k 4", lambda cube: hsqtool.unmix_mcr(cube, components=4)),
    "register": Case("moving", "", hsqtool.register),
    "calc": Case("f", f"-e '{RATIO}'", lambda f: hsqtool.calc(f, expression=RATIO)),
    "roi": Case("map", "", hsqtool.roi, "out.csv"),
    "mask": Case("map", "--otsu", lambda cube: hsqtool.mask(cube, otsu=True)),
    "plot": Case("map", "", hsqtool.plot, "out.png"),
    "view": Case("map", "", hsqtool.view, "out.html", has_peer=False),
}


def cube_files(names):
    return [path for name in names for suffix in ("h5", "img", "tif") if (path := Path(f"{name}.{suffix}")).exists()]


def store(result, path):
    """Write what a command's function returned, as the command would."""
    if hasattr(result, "save"):
        result.save(path)
    elif hasattr(result, "rows"):
        hsqtool.write_table(result.rows, path)
    elif path:
        hsqtool.write_cube(result, path)


def time_case(name, layout, row, peers):
    case, suffix = CASES[name], inputs.SUFFIXES[layout]
    names = case.cubes.split()
    output = case.output.format(x=suffix)
    line = f"hsqtool {name} {case.options.format(x=suffix)}"
    row[layout] = best(f"{line} {names[0]}.{suffix} {f'-o {output}' if output else ''}")
    if layout == "BSQ" and peers and case.has_peer:
        row["peer"] = peer_seconds(PEERS, name)
    if layout == "HDF5":
        written = os.path.getsize(output) if output else 0
        sources = " ".join(map(str, cube_files(names)))
        row["pipe"] = best(f"cat {names[0]}.h5 | {line} | cat")
        row["Python"] = best(lambda: store(case.python(*(f"{stem}.h5" for stem in names)), output))
        row["copy"] = best(
            f"rm -f copy; cat {sources}; dd if=/dev/zero of=copy bs=1M count={written} iflag=count_bytes"
        )


def time_training(tiles, size, layout, row):
    """Fit dual-band exponents to twelve phantoms, each a sixteenth of the image."""
    suffix, names = inputs.SUFFIXES[layout], [name for name in tiles if name.endswith(("_f", "_r"))]
    for name in names:
        inputs.save(tiles[name], name, (size[0] // 4, size[1] // 4), layout)
    Path("phantoms.csv").write_text(Path("../phantoms/phantoms.csv").read_text().replace(".h5", f".{suffix}"))
    row[layout] = best("hsqtool train phantoms.csv --method dualband -o out.model.h5")
    if layout == "HDF5":
        row["pipe"] = best("cat phantoms.csv | hsqtool train --method dualband | cat")
        row["Python"] = best(lambda: hsqtool.train("phantoms.csv", method="dualband"))
        row["copy"] = best(f"cat {' '.join(map(str, cube_files(names)))}")


def time_photons(photons, row, peers):
    """Trace a deep tissue on a grid. The columns are the formats of the result."""
    layer = "thickness_mm = inf\nn = 1.34\ng = 0.9\nmua_per_mm = 0.1\nmus_per_mm = 10"
    Path("scene.toml").write_text(f"photons = {photons}\n[grid]\n[[layer]]\n{layer}\n")
    for layout in ("BIP", "HDF5", "TIFF"):
        row[layout] = best(f"hsqtool mc-simulate scene.toml -o out.{inputs.SUFFIXES[layout]}")
    row["pipe"] = best("cat scene.toml | hsqtool mc-simulate | cat")
    row["Python"] = best(lambda: hsqtool.write_cube(hsqtool.mc_simulate("scene.toml"), "out.h5"))
    if peers and (program := os.environ.get("MCML")):
        Path("run.mci").write_text(mci(traced := min(photons, 100_000), SCENES["thick"][1]))
        row["peer"] = best(f"'{program}' run.mci").seconds * photons / traced


def time_scans(size, row):
    """Take one 31-band cube of a sixteenth of the image with the virtual rig, whose time is its simulation."""
    example = inputs.hsqtool("acquire --example phantoms")
    Path("rig.toml").write_text(f"{example}shape = [{size[0] // 4}, {size[1] // 4}]\nphotons = 2000\n")
    row["HDF5"] = best("rm -rf scans; hsqtool acquire rig.toml --only A1_1_fluorescence -o scans")
    row["pipe"] = best("cat rig.toml | hsqtool acquire --only A1_1_fluorescence | cat")

    def python():
        shutil.rmtree("scans")
        wide_field.cache_clear()
        hsqtool.acquire.acquire("rig.toml", "scans", only=["A1_1_fluorescence"])

    row["Python"] = best(python)


def time_main_job(tiles, size):
    for name in ("lamp", "laser", "dark", "white", "flat"):
        inputs.save(tiles[name], name, size, "BSQ")
    os.sync()
    for more in ("", "--bin 4"):
        taken = best(
            f"hsqtool calibrate laser.hdr --dark dark.hdr --flat flat.hdr {more} | hsqtool predict --model ../model.h5"
            f" --network compact --reflectance <(hsqtool calibrate lamp.hdr --dark dark.hdr --white white.hdr {more})"
            " -o out.h5"
        )
        print(f"Raw pair to map, by pipes {more}: {taken.seconds:.2f} s, {taken.megabytes:.0f} MB a process")


def show(rows):
    print(f"| Command | {' | '.join(ROUTES)} | MB | Copy | Peer | Peer / worst file |\n{'|---' * 12}|")
    for name, row in rows.items():
        cells = [shown(row[route].seconds) if route in row else "" for route in ROUTES]
        cells += [f"{max(row[route].megabytes for route in ROUTES if route in row):.0f}"]
        cells += [shown(row["copy"].seconds) if "copy" in row else ""]
        worst = max(row[layout].seconds for layout in inputs.SUFFIXES if layout in row)
        cells += [shown(row["peer"]), f"{row['peer'] / worst:.1f}"] if "peer" in row else ["", ""]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


def run(tiles, label, names, peers):
    size, rows = SIZES[label], {name: {} for name in names}
    for layout in inputs.SUFFIXES:
        with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
            for cube in {cube for name in names if name in CASES for cube in CASES[name].cubes.split()}:
                inputs.save(tiles[cube], cube, size, layout)
            os.sync()
            for name in names:
                if name in CASES:
                    time_case(name, layout, rows[name], peers)
                elif name == "train":
                    time_training(tiles, size, layout, rows[name])
    with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
        for name in names:
            if name == "mc-simulate":
                time_photons(PHOTONS[label], rows[name], peers)
            elif name == "acquire":
                time_scans(size, rows[name])
            elif name in probe_commands.NAMES:
                rows[name] |= probe_commands.timings(name, MEASUREMENTS[label])
    show(rows)
    floor = best(f"'{sys.executable}' -c 'import typer, numpy, h5py'").seconds
    print(f"\nImporting typer, NumPy and h5py: {floor:.3f} s")


def main():
    commands = [*CASES, "train", "mc-simulate", *probe_commands.NAMES, "acquire"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--only", nargs="+", choices=[*commands, "formats"], default=[*commands, "formats"])
    parser.add_argument("--no-peers", action="store_true")
    given = parser.parse_args()
    logging.disable()
    compileall.compile_dir(Path(hsqtool.__file__).parent, quiet=1)  # as an install does
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        tiles = inputs.tiles()
        for label in given.sizes:
            print(f"\n{label}: {SIZES[label][0]} x {SIZES[label][1]}\n", flush=True)
            if label != "full" and (names := [name for name in given.only if name in commands]):
                run(tiles, label, names, not given.no_peers)
            if label in formats.SPECTRA and "formats" in given.only:
                formats.run(tiles["lamp"], SIZES[label], formats.SPECTRA[label], not given.no_peers)
            if "predict" in given.only:
                with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
                    time_main_job(tiles, SIZES[label])


if __name__ == "__main__":
    main()
