PYTHON ?= python3
BIN := .venv/bin
# The editable install links each file, so it is redone when a folder gains or loses one.
FOLDERS := $(shell find features models predictor -type d -not -name __pycache__)
# The tests start Python often, and it should compile the source only once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-browser test-install test-slurm test-slurm-new lint clean

install: .venv/installed

.venv/installed: pyproject.toml $(FOLDERS)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "jobrisk needs Python 3.15 or later: see docs/install.md, or try make PYTHON=python3.15")'
	@# An environment that an older Python made is replaced.
	$(BIN)/python -c 'import pip, sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --quiet --editable '.[dev]' --config-settings editable_mode=strict
	@touch $@

demo: install
	$(BIN)/jobrisk demo

# One thread for each test process: OpenMP is very slow on shared cores.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal

# Needs Chromium on the PATH.
test-browser: install
	$(BIN)/pytest --quiet -m browser tests/predictor/output/test_browser.py

# Builds the wheel, and runs the README and the manual's examples from a new environment.
test-install: install
	$(BIN)/pytest --quiet -m installed tests/test_installed.py

# Needs root, on Debian: it installs Slurm and starts a private one.
test-slurm test-slurm-new: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet -m slurm --numprocesses 2 --dist loadfile tests/slurm

# Debian 13's Slurm, 24.11, is only unpacked.
test-slurm-new: export SLURM_SANDBOX_UNPACKED = build/slurm-trixie
test-slurm-new: build/slurm-trixie

build/slurm-%:
	tests/slurm/unpack-slurm $* $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

clean:
	rm -rf .venv build *.egg-info .mypy_cache .pytest_cache .ruff_cache
