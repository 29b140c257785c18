PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

unexport PYTHONDONTWRITEBYTECODE  # the tests start hundreds of Python processes, which should compile nothing twice

.PHONY: demo test quick slow-list lint docs

demo: .venv/.product
	$(BIN)/tuner run --model HuggingFaceTB/SmolLM2-135M-Instruct --memory 700MiB --input-tokens 32 --output-tokens 32 --trials 12

# `quick` leaves out the tests in tests/slow.txt. `slow-list` runs them all, and rewrites that file from their durations.
quick: PYTEST_OPTIONS = -m 'not slow' --durations 5
slow-list: PYTEST_OPTIONS = --write-slow-list
test quick slow-list: .venv/.dev
	$(BIN)/python -m pytest --numprocesses auto --dist worksteal $(PYTEST_OPTIONS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.product
	$(BIN)/python -m docs.generate

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tuner needs Python 3.11 or newer; set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.product
