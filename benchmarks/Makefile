# `make -C benchmarks OPTIONS=--quick`; `python -m benchmarks.run --help` lists the options.
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
BIN := $(abspath ../.venv/bin)

.PHONY: run check lock

run: .peers/.installed
	cd .. && $(BIN)/python -m benchmarks.run $(OPTIONS)

check: .peers/.installed
	cd .. && $(BIN)/python -m benchmarks.check_peers

.peers/.installed: peers/environment.yml peers/requirements.lock
	$(if $(CONDA),,$(error Stan comes from conda-forge: install micromamba, mamba or conda))
	rm -rf .peers
	$(CONDA) env create --quiet --yes --prefix $(CURDIR)/.peers --file peers/environment.yml
	$(BIN)/uv pip install --quiet --python .peers/bin/python --compile-bytecode \
		--requirement peers/requirements.lock
	touch $@

# Libraries that both sides use are held to the same versions.
lock:
	$(BIN)/uv pip compile peers/requirements.in --constraint ../requirements.lock --quiet \
		--universal --python-version 3.12 --no-header --no-annotate \
		--output-file peers/requirements.lock
