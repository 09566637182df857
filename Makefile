PYTHON ?= python3
BIN := .venv/bin
SOAK_SECONDS ?= 600

.PHONY: run test lint conformance soak bench test-systemd test-windows clean

run: .venv/runs
	@$(BIN)/python examples/demo.py

test: .venv/tests
	$(BIN)/python -m tests.support.outside
	$(BIN)/python -m tests.ctl.adopt.released
	$(BIN)/pytest -n auto $(ARGS)

lint: .venv/tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin supervisor servers
	$(BIN)/mypy --platform win32 supervisor servers
	$(BIN)/lint-imports

conformance: .venv/tests
	tests/conformance/run

soak: .venv/tests
	$(BIN)/python -m tests.soak --seconds $(SOAK_SECONDS) $(ARGS)

bench: .venv/tests
	$(BIN)/python -m bench $(ARGS)

test-systemd: .venv/tests
	tests/service/run-systemd

test-windows: .venv/tests
	tests/windows/run

clean:
	rm -rf .venv .cache

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Quasar needs Python 3.11 or later; try: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv

.venv/runs: pyproject.toml $(wildcard systemd/*) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/tests: pyproject.toml $(wildcard systemd/*) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ .venv/runs
