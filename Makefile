# Each target sets up what it needs in .venv. Only Python 3.11+ and make are required.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench

demo: $(VENV)/.has-dashboard $(VENV)/.has-local
	@PATH="$(abspath $(BIN)):$$PATH" decision demo
	@echo "In this clone, that is: $(BIN)/decision demo --serve"

test: $(VENV)/.has-test
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/.has-ci $(VENV)/.has-bench
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(VENV)/.has-bench $(VENV)/.gbstats
	@$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11+ is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

# Without its pins, which would downgrade numpy: its sequential test runs on today's.
$(VENV)/.gbstats: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps gbstats==0.8.0
	@touch $@
