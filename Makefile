PYTHON ?= python3
BIN := .venv/bin
HAS_UV := $(shell command -v uv 2>/dev/null)
CREATE := $(if $(HAS_UV),uv venv --quiet --python $(PYTHON),$(PYTHON) -m venv)
INSTALL := $(if $(HAS_UV),uv pip install --quiet --compile-bytecode --python $(BIN)/python,$(BIN)/python -m pip install --quiet)

.PHONY: run test test-toolchains test-live fuzz lint snapshots schema catalog casts screenshots

run: .venv/.installed
	@$(BIN)/koda $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest -q -n auto $(ARGS)

test-toolchains: .venv/.installed-dev
	$(BIN)/pytest -q -m toolchain $(ARGS)

test-live: .venv/.installed-dev
	$(BIN)/pytest -m live $(ARGS)

fuzz: .venv/.installed-dev
	$(BIN)/pytest -q -n auto -m hypothesis --hypothesis-profile fuzz --timeout 0 $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

snapshots: .venv/.installed-dev
	$(BIN)/pytest -q --snapshot-update $(ARGS)

schema: .venv/.installed
	$(BIN)/python -m tui.runtime.config.schema > docs/koda.schema.json

catalog: .venv/.installed
	$(BIN)/python scripts/make_catalog.py $(ARGS)

casts: .venv/.installed
	$(INSTALL) --editable '.[casts]'
	$(BIN)/python docs/casts/record.py $(ARGS)

screenshots: .venv/.installed-dev
	$(BIN)/python -m scripts.make_screenshots

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "koda needs Python 3.11 or later: make PYTHON=python3.11")'
	$(CREATE) .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.installed
