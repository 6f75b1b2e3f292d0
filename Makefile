CORES ?= 2
BIN := $(CURDIR)/.venv/bin
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
UV ?= $(or $(shell command -v uv),.bootstrap/bin/uv)
# As `requires-python` in pyproject.toml. environment.yml has the oldest.
OLDEST_PYTHON := 3.12
NEWEST_PYTHON := 3.14
export PATH := $(BIN):$(PATH)

# Makes an empty environment at $(1) with Python $(2), unless it is there.
ifneq ($(CONDA),)
environment = $(1)/bin/python -c '' 2>/dev/null || $(CONDA) create --quiet --yes \
	--prefix $(CURDIR)/$(1) --override-channels --channel conda-forge python=$(2)
else
environment = $(BIN)/uv venv --quiet --allow-existing --python $(2) $(1)
endif

.PHONY: example test test-newest test-oldest lint benchmark lock install

example: install
	$(BIN)/dmpy run --cores $(CORES)

test: install
	$(BIN)/pytest -n $(CORES) --dist loadfile

# The tracer reads CPython's bytecode, which changes with every version.
test-newest: install
	$(call environment,.tools/newest,$(NEWEST_PYTHON))
	$(BIN)/uv pip install --quiet --python .tools/newest --constraint requirements.lock \
		--editable . pytest pytest-xdist hypothesis
	.tools/newest/bin/pytest -n $(CORES) --dist loadfile tests/language

# Tests that together reach every dependency, each at its lower bound.
OLDEST_TESTS ?= tests/inference/test_nuts.py tests/inference/test_storage.py \
	tests/data/test_formats.py tests/report/test_plots.py tests/manual/test_manual.py
test-oldest: install
	$(call environment,.tools/oldest,$(OLDEST_PYTHON))
	$(BIN)/uv pip compile pyproject.toml --quiet --extra nilearn --resolution lowest-direct \
		--python .tools/oldest/bin/python > .tools/oldest/bounds.txt
	$(BIN)/uv pip install --quiet --python .tools/oldest --requirement .tools/oldest/bounds.txt \
		--editable . pytest pytest-xdist hypothesis openpyxl
	.tools/oldest/bin/pytest -n $(CORES) --dist loadfile $(OLDEST_TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check workflow

benchmark: install
	$(MAKE) -C benchmarks run

install: .venv/.installed
	@$(BIN)/python -m compileall -q dmpy_core

lock: install
	$(BIN)/uv pip compile pyproject.toml --quiet --extra dev --universal --python-version $(OLDEST_PYTHON) \
		--no-header --no-annotate --output-file requirements.lock

.venv/.installed: environment.yml requirements.lock
	rm -rf .venv
ifneq ($(CONDA),)
	$(CONDA) env create --quiet --yes --prefix $(CURDIR)/.venv --file environment.yml
else
	command -v $(UV) || python3 -m pip install --quiet --target .bootstrap uv \
		|| (python3 -m venv .bootstrap && .bootstrap/bin/pip install --quiet uv)
	$(UV) venv --python '>=$(OLDEST_PYTHON),<=$(NEWEST_PYTHON).99' .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --requirement requirements.lock
endif
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --no-build-isolation --editable .
	touch $@
