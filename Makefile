CORES ?= 2
BIN := $(CURDIR)/.venv/bin
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
UV ?= $(or $(shell command -v uv),.bootstrap/bin/uv)
export PATH := $(BIN):$(PATH)

.PHONY: example test lint benchmark lock install

example: install
	$(BIN)/dmpy run --cores $(CORES)

test: install
	$(BIN)/pytest -n $(CORES) --dist loadfile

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
	$(BIN)/uv pip compile pyproject.toml --quiet --extra dev --universal --python-version 3.12 \
		--no-header --no-annotate --output-file requirements.lock

.venv/.installed: environment.yml requirements.lock
	rm -rf .venv
ifneq ($(CONDA),)
	$(CONDA) env create --quiet --yes --prefix $(CURDIR)/.venv --file environment.yml
else
	command -v $(UV) || python3 -m pip install --quiet --target .bootstrap uv \
		|| (python3 -m venv .bootstrap && .bootstrap/bin/pip install --quiet uv)
	$(UV) venv --python '>=3.12,<3.14' .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --requirement requirements.lock
endif
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --no-build-isolation --editable .
	touch $@
