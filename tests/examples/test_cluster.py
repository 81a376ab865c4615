"""The Snakefile, on Snakemake's local executor."""

import numpy as np
import pytest
from support import ROOT, load_h5, shell


def test_a_cohort_and_a_sweep(column):
    cluster = ROOT / "examples/cluster"
    shell(f"XDG_CACHE_HOME=$PWD/cache snakemake -s '{cluster}/Snakefile' --cores 2 --config small=1 out='my results'")
    signal = column("my results/cohort.csv", "net_mean", "name", "region")
    assert 4 < signal["m2", "neck"] / signal["m1", "neck"] < 6.3  # six times the dye, which absorbs some of its light
    runs = [load_h5(f"my results/runs/{seed}.h5") for seed in (1, 2)]
    assert runs[0].shape == (256, 1, 6) and not np.array_equal(*runs, equal_nan=True)
    assert load_h5("my results/sweep.h5")[..., 0] == pytest.approx(np.mean(runs, 0)[..., 0], rel=1e-5)
