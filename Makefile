# h5py and ONNX Runtime have no builds for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/.ready

MINUTES ?= 25

.PHONY: setup demo test lint weights

setup: $(READY)

$(READY): requirements.txt requirements-dev.txt setup.py
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install -r requirements.txt -r requirements-dev.txt
	$(BIN)/python -m pip install --no-deps --no-build-isolation -e .
	$(BIN)/lfsr setup
	touch $@

demo: $(READY)
	$(BIN)/lfsr demo

test: $(READY)
	$(BIN)/pytest -n 2

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Trains and bundles all weights on one GPU. DRY_RUN=1 checks the recipes on a CPU instead.
weights: $(READY)
	$(BIN)/python -m scripts.train_weights --minutes $(MINUTES) $(if $(DRY_RUN),--dry-run)
