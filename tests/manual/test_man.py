"""The man pages as they are displayed and installed, and shell completion."""

import re
import shutil
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder
from support import ROOT, shell

PAGES = sorted((ROOT / "man").glob("*.1"))
FILES = {"unmix": "unmixing", "mc-simulate": "probe", "invert-layers": "probe", "-probe": "probe"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, follow):
    (text,) = re.findall(r"(?s)\.SH EXAMPLES\n\.nf\n(.*?)\n\.fi", page.read_text())
    for escape, character in ((r"\-", "-"), (r"\(aq", "'"), (r"\e", "\\")):
        text = text.replace(escape, character)
    follow([("sh", text)], next((kind for name, kind in FILES.items() if name in page.stem), "imaging"))


@pytest.mark.skipif(not shutil.which("groff"), reason="needs groff")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_pages_fit_a_terminal_without_warnings(page):
    shown = shell(f"groff -man -ww -Tutf8 -P-cbou '{page}'")
    assert shown.stderr == "" and max(map(len, shown.stdout.splitlines())) <= 80
    assert "--help" in shown.stdout and "<=x" not in shown.stdout


def test_the_wheel_installs_the_pages_and_every_file_of_the_package(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    names = zipfile.ZipFile(wheel).namelist()
    assert sorted(name.partition(".data/data/")[2] for name in names if ".data/" in name) == [
        f"share/man/man1/{page.name}" for page in PAGES
    ]
    files = [path for path in (ROOT / "hsqtool").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert {path.relative_to(ROOT).as_posix() for path in files} <= set(names)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("unm", "unmix-mcr unmix-nmf"),
        ("roi --save-", "--save-bleaching --save-summary --save-line"),
        ("train --method d", "dualband"),
    ],
)
def test_bash_completes(typed, offered):
    done = shell(f"""
        eval "$(_HSQTOOL_COMPLETE=source_bash hsqtool)"
        COMP_WORDS=(hsqtool {typed}) COMP_CWORD={len(typed.split())}
        $(complete -p hsqtool | sed 's/.*-F //')
        echo "${{COMPREPLY[*]}}"
    """)
    assert done.stdout.strip() == offered
