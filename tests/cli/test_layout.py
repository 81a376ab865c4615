"""Imports point down the layout, stages do not import each other, and only cli/ prints or exits."""

import ast

import pytest
from support import ROOT

STAGES = ("prepare", "quantify", "unmix", "invert", "acquire", "report")
LEVEL = {"cube": 0, "numerics": 1, "optics": 2, **dict.fromkeys(STAGES, 3), "cli": 4}


@pytest.mark.parametrize("package", [package for package in LEVEL if package != "cli"])
def test_layout(package):
    files = list((ROOT / "hsqtool" / package).rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("hsqtool."):
                other = node.module.split(".")[1]
                assert other == package or LEVEL[other] < LEVEL[package], f"{file} imports {node.module}"
            if isinstance(node, ast.Call):
                assert ast.unparse(node.func) not in ("print", "input", "sys.exit"), f"{file}, line {node.lineno}"
