PYTHON ?= python$(shell cat .python-version)
OLDEST_PYTHON ?= python3.13
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/installed
LOWEST := .venv-lowest

.PHONY: install demo test test-lowest test-slurm lint man bench
.DELETE_ON_ERROR:

install: $(INSTALLED)

# An environment that another version of Python made cannot be updated in place.
.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

$(INSTALLED): .venv/pyvenv.cfg pyproject.toml
	"$(BIN)/python" -m pip install --quiet --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	PATH="$(BIN):$$PATH" $(MAKE) -C examples/demo

# Each worker has one core, and waiting BLAS threads would spin on the others.
test: $(INSTALLED)
	"$(BIN)/python" -m compileall -q hsqtool  # or each command compiles it anew where Python may not cache
	OPENBLAS_NUM_THREADS=1 "$(BIN)/python" -m pytest -q -n auto --maxprocesses 4 --dist loadfile

# The oldest Python, and the oldest release of each library, that pyproject.toml admits.
# The adapters' device interface, 74, is that of the oldest pymmcore.
$(LOWEST)/installed: pyproject.toml
	$(OLDEST_PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps --upgrade \
		--extra acquire --extra examples --extra microscopy pyproject.toml -o $(LOWEST)/versions.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --compile-bytecode --constraint $(LOWEST)/versions.txt \
		--editable '.[test]' 'mm-test-adapters==74.*'
	touch $@

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/python -m compileall -q hsqtool
	$(LOWEST)/bin/python -m pytest -q $(TESTS)

# Needs root and Slurm's packages: see tests/slurm/one-node.
test-slurm: $(INSTALLED)
	"$(BIN)/python" -m pip install --quiet snakemake-executor-plugin-slurm
	tests/slurm/one-node "$(BIN)/python" -m pytest -q tests/slurm/checks.py

lint: $(INSTALLED)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/mypy" --platform win32 --cache-dir .mypy_cache/win32

bench: $(INSTALLED)
	"$(BIN)/python" -m pip install --quiet --editable '.[bench]'
	PATH="$(BIN):$$PATH" "$(BIN)/python" benchmarks/commands.py $(BENCH)

man: $(INSTALLED)
	"$(BIN)/python" -m hsqtool.cli._manual man
