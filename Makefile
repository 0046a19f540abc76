# Each target sets up .venv first. On Windows, see the README for plain pip.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test lint

demo: .venv/.base
	run=runs/demo-$$(date +%Y%m%d-%H%M%S) && \
	$(BIN)/dqnkit train banana --out $$run && \
	$(BIN)/dqnkit eval $$run --baselines

test: .venv/.dev
	$(BIN)/pytest -n auto --dist loadfile -q

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) -e .
	touch $@

.venv/.dev: .venv/.base
	$(INSTALL) -e ".[dev]"
	touch $@
