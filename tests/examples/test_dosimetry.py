"""The worked example of light dose."""

import json
from pathlib import Path

import pytest


def test_a_wider_spot_treats_deeper(make):
    make("dosimetry")
    assert Path("isodose.png").exists() and Path("axis.png").exists()
    report = json.loads(Path("spot.json").read_text())
    assert report["incident_j_per_cm2"] == [100] * 3
    # The table of docs/light-dose.md. In the small mode, seeds scatter by up to 0.25 mm.
    assert report["threshold_depth_mm"] == pytest.approx([3.1, 5.0, 7.1], abs=1)
