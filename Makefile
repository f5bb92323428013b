# Each target installs what it needs into a virtual environment first.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs

demo: $(VENV)/extra-plot
	$(BIN)/python -m skdeep

# One BLAS thread a worker: more would spin on each other's cores.
test: $(VENV)/extra-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2

lint: $(VENV)/extra-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/extra-docs
	$(BIN)/python -m sphinx --fail-on-warning --quiet docs docs/_build
	@echo "Open docs/_build/index.html"

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/extra-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
