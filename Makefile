PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: run test lint benchmark generated

run: $(INSTALLED)
	$(BIN)/python run.py op=template_pair_attention mode=mean

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks

# The tests fail if one of these is out of date.
generated: $(INSTALLED)
	$(BIN)/python -m scripts.example_tensors
	$(BIN)/python -m scripts.op_reference > docs/ops.md
	$(BIN)/python run.py schema > configs/schema.json

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
