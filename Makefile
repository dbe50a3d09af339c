PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed

.PHONY: demo test lint format diagrams prove mutants bench soak fuzz clean

demo: $(INSTALLED)
	@$(BIN)/python examples/walkthrough.py

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --editable '.[all]' --group dev
	touch $@

test: $(INSTALLED)
	$(BIN)/python -m pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

format: $(INSTALLED)
	$(BIN)/ruff check --fix --quiet .
	$(BIN)/ruff format .

# Needs Graphviz.
diagrams: $(INSTALLED)
	$(BIN)/python -m diagrams.generate

# Needs Spin and a C compiler.
prove: $(INSTALLED)
	$(BIN)/python -m models.prove

mutants: $(INSTALLED)
	$(BIN)/python -m models.mutants

clean:
	rm -rf $(VENV) .tools .hypothesis .mypy_cache .pytest_cache .ruff_cache
