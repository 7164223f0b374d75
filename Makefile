PYTHON ?= python3
BIN := .venv/bin

# Python compiles what is imported, once. That is far less than pip would compile, and the tests start many processes.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint programs

demo: .venv/has-demo
	$(BIN)/purerec demo --out purerec-demo

# The workers fill the cores already, so idle threads must not spin.
test: .venv/has-dev programs
	tests/install-programs.sh browser $(BIN)/playwright
	OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/has-dev node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

programs:
	tests/install-programs.sh system

node_modules/.package-lock.json: package-lock.json
	npm ci --no-audit --no-fund --loglevel=error

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
