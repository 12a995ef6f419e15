PYTHON ?= python3
BIN := .venv/bin
TRAINED := deit-tiny deit-small deit-small-head-only deit-small-adapted
BUNDLES := models/blood-cells $(addprefix build/benchmarks/models/,$(TRAINED))
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: run test lint bench

run: .venv/.serving
	$(BIN)/coverset serve

test: .venv/.developing
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.developing
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Takes about an hour and a half on two cores, half of it to train the models that are compared.
bench: .venv/.developing
	$(INSTALL) '.[bench]'
	$(BIN)/python -m benchmarks.bundles
	$(BIN)/python -m benchmarks.numerics $(BUNDLES) models/breast-idc
	$(BIN)/python -m benchmarks.serving $(BUNDLES)
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.interfaces
	$(BIN)/python -m benchmarks.overload
	$(BIN)/python -m benchmarks.slides --model breast-idc

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.serving: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/.developing: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch $@ .venv/.serving
