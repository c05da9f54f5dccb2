PYTHON ?= python3

.PHONY: demo test lint

demo: .venv/installed
	.venv/bin/photonpipe demo

test: .venv-dev/installed
	.venv-dev/bin/pytest --numprocesses=2 --dist=loadfile

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/lint-imports --no-cache --no-logo
	.venv-dev/bin/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv-dev/installed: pyproject.toml
	$(PYTHON) -m venv .venv-dev
	.venv-dev/bin/pip install --quiet --no-compile --editable '.[dev]'
	touch $@
