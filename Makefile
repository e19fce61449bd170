PYTHON ?= python3
BIN := .venv/bin
# The editable install links each file, so it is redone when a folder gains or loses one.
FOLDERS := $(shell find features models predictor -type d -not -name __pycache__)

.PHONY: install demo test test-browser test-install test-oldest test-slurm test-slurm-new lint clean

install: .venv/installed

.venv/installed: pyproject.toml $(FOLDERS)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jobrisk needs Python 3.11 or later: try make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]' --config-settings editable_mode=strict
	touch $@

demo: install
	$(BIN)/jobrisk demo

# One thread for each test process: OpenMP is very slow on shared cores.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4

# Needs Chromium on the PATH.
test-browser: install
	$(BIN)/pytest --quiet -m browser tests/predictor/output/test_browser.py

# Builds the wheel, and runs the README and the manual's examples from a new environment.
test-install: install
	$(BIN)/pytest --quiet -m installed tests/test_installed.py

# The suite again, on the oldest versions that pyproject.toml allows.
test-oldest: install
	$(PYTHON) -m venv build/oldest
	sed -n 's/^    "\(.*\)>=\(.*\)",$$/\1==\2/p' pyproject.toml > build/oldest/pins.txt
	build/oldest/bin/pip install --quiet '.[dev]' --constraint build/oldest/pins.txt
	OMP_NUM_THREADS=1 build/oldest/bin/pytest --quiet --numprocesses auto --maxprocesses 4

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
