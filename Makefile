# Every target sets up what it needs in .venv; only Python 3.11+ and make are assumed.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install demo test lint bench lock

install: $(READY)

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mfarm-gate needs Python 3.11 or later: run make PYTHON=/path/to/python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	@touch $@

demo: $(READY)
	$(BIN)/mfarm-gate demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench BENCHMARK=DIR
bench: $(READY)
	$(BIN)/python bench/scoring.py $(BENCHMARK)

lock: $(READY)
	echo 'torch==2.13.0' | $(BIN)/uv pip compile --quiet pyproject.toml --extra dev --constraints - \
		--universal --python-version 3.11 --no-header --no-annotate --output-file requirements.lock
