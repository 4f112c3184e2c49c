BIN := .venv/bin
UV := .uv/bin/uv

.PHONY: install perf-analyzer demo test lint

install: .venv/triton/installed

# uv finds or fetches both Pythons, and links the packages that they have in common.
$(UV):
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv

# To choose a build of torch, set UV_TORCH_BACKEND, say to cpu or cu130.
.venv/installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --seed --clear .venv
	$(UV) pip install --quiet --python .venv --editable '.[dev]'
	touch $@

# Triton embeds its own Python for the models, and works only with 3.12 and NumPy 1.
.venv/triton/installed: .venv/installed
	PYENV_VERSION=3.12 $(UV) venv --quiet --clear --python 3.12 .venv/triton
	$(UV) pip install --quiet --python .venv/triton --editable '.[server]'
	touch $@

perf-analyzer: install
	tools/install-perf-analyzer

demo: install
	$(BIN)/python examples/demo.py samples/synthesized-faucet.flac

# A server refuses live streams that it cannot keep up with, so these need the cores to themselves.
ALONE := tests/serving tests/gateway tests/cli/test_perf.py tests/test_benchmarks.py
test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(addprefix --ignore=,$(ALONE))
	$(BIN)/pytest $(ALONE)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
