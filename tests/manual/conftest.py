"""A way to run the manual's commands on the files of studies.py."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, shell

# Lines that are not run, by a part of them. Nothing else is excepted.
EXCEPTED = {
    "pip install": "installs",
    "make demo": "installs; tests/examples runs the demo",
    "make test": "is this suite",
    "--install-completion": "changes the user's start-up files",
    "--device cuda": "needs a GPU",
    "python benchmarks/": "is a benchmark",
    "make bench": "is a benchmark",
}

# Stands before every block. It makes the long jobs short, as a user could, and keeps acquire away from real devices.
SHORTER = r"""
set -e
hsqtool() {
  case "$1 $*" in
    train*dualband*) ;;
    train*) set -- "$@" --epochs 1 --batch-size 512 ;;
    acquire*--example* | acquire*--dry-run*) ;;
    acquire*)
      grep -q '^\[virtual\]' "$2" || { echo "$2 is not virtual" >&2; return 1; }
      grep -q '^photons' "$2" || printf 'shape = [48, 64]\nphotons = 1000\n' >> "$2" ;;
  esac
  command hsqtool "$@"
}
"""


@pytest.fixture
def follow(files, tmp_path, monkeypatch):
    """Return a function that runs a page's ``(language, text)`` blocks, each among fresh files unless `in_turn`."""

    def run(blocks, kind, *, in_turn=False):
        for index, (language, text) in enumerate(blocks):
            if language == "sh":
                lines = text.replace("\\\n", "").splitlines()
                text = "\n".join(line for line in lines if not any(part in line for part in EXCEPTED))
            if not text.strip():
                continue
            if not (in_turn and index):
                monkeypatch.chdir(shutil.copytree(files(kind), tmp_path / str(index)))
                os.symlink(ROOT / "man", "man")
            if "-o scans" in text:
                shutil.rmtree("scans")
            Path("block").write_text(SHORTER + text if language == "sh" else text)
            shell("bash -o pipefail block" if language == "sh" else f"{shlex.quote(sys.executable)} block")

    yield run
    shutil.rmtree(tmp_path)  # the copies are large
