PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

# The tests start fleetgen many times, and each start would compile it again if bytecode could not be written.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n auto

.PHONY: example quick test lint tools generated

example: $(INSTALLED)
	$(BIN)/fleetgen build specs/minimal.yaml -o out/minimal

# Lint, types and the tests that need no outside program.
quick: lint
	$(PYTEST) tests/unit

test: tools lint
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(PYTEST)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

tools:
	@scripts/get-tools

generated: $(INSTALLED)
	$(BIN)/python -m scripts.generate

$(INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[dev]'
	@$(BIN)/python -m compileall -q fleetgen
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	  echo 'fleetgen needs Python 3.11 or later, and `$(PYTHON)` is older or missing.' \
	    'Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12' >&2; exit 1; }
	$(PYTHON) -m venv .venv
