PYTHON ?= python3
BIN := .venv/bin
NODE_PACKAGES := examples/shop/node_modules/.package-lock.json
VERSION_CHECK := import sys; sys.version_info >= (3, 15) or sys.exit( \
  "recdb needs Python 3.15 or later, but %s is Python %s. %s" % (sys.argv[1], sys.version.split()[0], sys.argv[2]))

.PHONY: demo test lint check-python

demo: .venv/installed
	$(BIN)/recdb demo

# Without npm, the test of the Node storefront is skipped.
test: .venv/installed-dev $(if $(shell command -v npm),$(NODE_PACKAGES))
	$(BIN)/pytest -n 2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# An existing .venv is checked too: it may date from a release that allowed an older Python.
check-python:
	@if [ -e $(BIN)/python ]; then \
	  $(BIN)/python -c '$(VERSION_CHECK)' .venv 'Delete .venv and run make again.'; \
	else \
	  $(PYTHON) -c '$(VERSION_CHECK)' '$(PYTHON)' 'Install it and pass it to make, as in PYTHON=python3.15.'; \
	fi

$(BIN)/python: | check-python
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

$(NODE_PACKAGES): examples/shop/package.json
	cd examples/shop && npm install --no-audit --no-fund
	touch $@
