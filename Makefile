# Each target sets up what it needs in .venv/.
PYTHON ?= python3
BIN := .venv/bin
# On Linux, a plain `torch` brings gigabytes of CUDA.
TORCH ?= torch==2.13.0$(if $(filter Linux,$(shell uname)),+cpu)
NATIVE := $(wildcard tfrebuild/native/*.cc tfrebuild/native/*.h) tfrebuild/native/extension.py

.PHONY: demo test quick lint bench stress fuzz

demo: .venv/.built
	$(BIN)/python configs/demo_data.py demo/birds
	$(BIN)/tfrebuild run configs/demo.yaml --overwrite
	@echo; echo "The dataset is in demo/rebuilt; open demo/rebuilt/report.html to see it."

test: .venv/.torch
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

quick: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile $(patsubst %,tests/pipelines/test_%.py,graph rebuild compatibility) tests/transforms tests/core/formats/test_framing.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p tfrebuild
	$(BIN)/lint-imports --no-cache --no-logo

bench: .venv/.torch
	$(BIN)/python benchmarks/run.py $(ARGS)

stress: .venv/.dev
	$(BIN)/pytest -m stress

fuzz: .venv/.dev
	$(BIN)/uv pip install --quiet --python $(BIN)/python atheris
	PYTHON=$(BIN)/python fuzz/run.sh $(ARGS)

.venv/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tfrebuild needs Python 3.11 or later: make PYTHON=python3.11")'
	@command -v $(firstword $(CXX)) >/dev/null || { echo "tfrebuild has a C++ core, and no C++ compiler was found. Install one (Debian, Ubuntu: sudo apt install g++ python3-dev; macOS: xcode-select --install) and try again."; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	@touch $@

.venv/.built: .venv/.created pyproject.toml setup.py $(NATIVE)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --reinstall-package tfrebuild --editable .
	@touch $@

.venv/.dev: .venv/.built
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --requirements pyproject.toml --extra dev
	@touch $@

# With pip, which honours its own configured sources of wheels.
.venv/.torch: .venv/.dev
	@$(BIN)/pip install --quiet --no-compile '$(TORCH)' && touch $@ || echo "pip could not install $(TORCH), so the tests of tfrebuild.torch will skip. Set PIP_EXTRA_INDEX_URL to PyTorch's index of CPU builds, or take any build with TORCH=torch."
