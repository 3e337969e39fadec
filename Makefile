PYTHON ?= python3
BIN := .venv/bin
# Without a GPU, torch's CPU build saves several GB. It is taken from pip's own sources if they have it,
# then through uv, which knows where PyTorch keeps it. If both fail, the next step installs the usual build.
CPU_TORCH := torch==2.13.0+cpu

.PHONY: run test lint

run: .venv/installed
	$(BIN)/python -m sweeper run search_spaces/entropy_plateau.yaml

test: .venv/installed-dev
	$(BIN)/python -m pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sweeper needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1 && ! $(BIN)/pip show -q torch 2>/dev/null; then \
		$(BIN)/pip install -q '$(CPU_TORCH)' 2>/dev/null || \
		{ $(BIN)/pip install -q uv && $(BIN)/uv pip install -q --python $(BIN)/python --torch-backend cpu torch; } || true; \
	fi
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -e '.[language,dev]'
	touch $@
