"""The cluster example on a real Slurm. These run only by name, inside ``one-node``: see ``make test-slurm``."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import ENVIRONMENT, ROOT, load_h5, shell

LOCAL = "snakemake -s cluster/Snakefile"
ON_SLURM = (
    f"{LOCAL} --profile cluster/slurm --slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2"
)
SMALL = "--config small=1 out='my results'"
RESULTS = Path("my results")
RECORDER = """#!/bin/sh
if [ "$SLURM_JOB_ID" ]; then
    echo "$(squeue --noheader --jobs "$SLURM_JOB_ID" --format '%C %K' | head -1) $*" >> '{calls}'
fi
exec '{folder}/hsqtool' "$@"
"""


@pytest.fixture(autouse=True)
def calls(tmp_path, monkeypatch):
    """Work in a folder with a space in its name. Return a file of each job's CPUs, array index and command."""
    study = tmp_path / "my study"
    shutil.copytree(ROOT / "examples/cluster", study / "cluster")
    monkeypatch.chdir(study)
    calls, recorder = tmp_path / "calls", tmp_path / "hsqtool"
    recorder.write_text(RECORDER.format(calls=calls, folder=Path(sys.executable).parent))
    recorder.chmod(0o755)
    monkeypatch.setitem(ENVIRONMENT, "PATH", f"{tmp_path}:{ENVIRONMENT['PATH']}")
    return calls


@pytest.mark.parametrize("arrays", ["", "--slurm-array-jobs all"])
def test_jobs_keep_to_their_cpus_and_give_the_local_result(calls, arrays):
    shell(f"{ON_SLURM} {arrays} {SMALL}")
    jobs = [line.split() for line in calls.read_text().splitlines() if "--example" not in line]
    assert sorted(words[2] for words in jobs) == sorted(2 * ["acquire", "calibrate", "mc-simulate", "unmix-mcr"])
    for cpus, _, command, *options in jobs:
        assert int(options[options.index("--threads") + 1]) <= int(cpus) == (4 if command == "mc-simulate" else 1)
    assert any(index.isdigit() for _, index, *_ in jobs) == bool(arrays)

    shell(f"{LOCAL} --cores 2 --config small=1 out=local")
    assert (RESULTS / "cohort.csv").read_text() == Path("local/cohort.csv").read_text()
    np.testing.assert_array_equal(load_h5(RESULTS / "sweep.h5"), load_h5("local/sweep.h5"))


def test_a_failed_job_names_its_cause_and_stops_only_what_needs_it():
    shell(f"{LOCAL} --cores 2 --until scan {SMALL}")
    dark = RESULTS / "scans/m2/fluorescence_dark.h5"
    dark.write_bytes(dark.read_bytes()[:1000])
    shell(f"{ON_SLURM} {SMALL}", status=1)
    (log,) = Path(".snakemake/slurm_logs/rule_calibrate/m2").iterdir()
    assert f"{dark}: damaged or cut short" in log.read_text()
    assert [path.name for path in (RESULTS / "maps").iterdir()] == ["m1.h5"]
    assert (RESULTS / "sweep.h5").exists() and not (RESULTS / "cohort.csv").exists()


def test_a_cancelled_job_leaves_nothing_and_the_next_run_finishes(calls):
    sweep = f"{ON_SLURM} '{RESULTS}/sweep.h5' {SMALL}"
    with subprocess.Popen(f"{sweep} photons=1000000000", shell=True, env=ENVIRONMENT) as endless:
        while not calls.exists():
            assert endless.poll() is None
            time.sleep(1)
        time.sleep(5)
        shell("scancel --partition main")
    assert endless.returncode == 1
    assert not [path for path in RESULTS.rglob("*") if path.is_file()]
    shell("pgrep -f mc-simulat[e]", status=1)
    shell(sweep)
    assert load_h5(RESULTS / "sweep.h5").shape == (256, 1, 6)
