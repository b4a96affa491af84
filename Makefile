# Each target sets up what it needs in .venv/.
PYTHON ?= python3
BIN := .venv/bin
TORCH ?= torch==2.13.0
NATIVE := $(wildcard tfrebuild/native/*.cc tfrebuild/native/*.h) tfrebuild/native/extension.py
# Many tests start a Python of their own, and without cached bytecode each would compile what it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick test-clusters test-oldest lint bench stress fuzz wheel image

demo: .venv/.built
	$(BIN)/python configs/demo_data.py demo/birds
	$(BIN)/tfrebuild run configs/demo.yaml --overwrite
	@echo; echo "The dataset is in demo/rebuilt; open demo/rebuilt/report.html to see it."

test: .venv/.torch
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

quick: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile tests/pipelines/test_graph.py tests/pipelines/test_rebuild.py tests/transforms \
	  tests/guarantees/test_compatibility.py tests/core/formats/test_framing.py \
	  $(patsubst %,tests/core/steps/test_%.py,aggregate group vocabulary window)

# Real engines, and MinIO as the object store. The engines listen on every interface, so the tests get a network of
# their own, which has only loopback. ENGINES chooses among flink, spark and dask.
ENGINES ?= flink spark dask
CLUSTERS := build/clusters
test-clusters: .venv/.dev $(CLUSTERS)/minio/bin/minio $(patsubst %,$(CLUSTERS)/%/job-server.jar,$(filter-out dask,$(ENGINES)))
	unshare --map-root-user --net sh -c 'PATH="$$PATH:/usr/sbin" ip link set lo up && exec "$$@"' sh \
	  $(BIN)/pytest tests/clusters -m clusters -k '$(patsubst %,not % and,$(filter-out $(ENGINES),flink spark dask)) test' $(ARGS)

$(CLUSTERS)/%/job-server.jar: tests/clusters/pom.xml
	@command -v mvn >/dev/null || { echo "The job servers need Java 17 and Maven (Debian: sudo apt install maven)."; exit 1; }
	rm -rf $(@D)
	mvn --batch-mode --quiet --file $< --activate-profiles $* dependency:copy-dependencies jar:jar

$(CLUSTERS)/minio/bin/minio:
	@command -v micromamba >/dev/null || { echo "MinIO comes from conda-forge. Install micromamba, and try again."; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/$(CLUSTERS)/minio --override-channels --channel conda-forge minio-server

# The lowest version of everything that pyproject.toml names, but for PyTorch.
test-oldest: .venv/.created
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/oldest
	$(BIN)/uv pip compile --quiet --python build/oldest --resolution lowest-direct --extra tensorflow --extra array_record --output-file build/oldest/lowest.txt pyproject.toml >/dev/null
	$(BIN)/uv pip install --quiet --python build/oldest --requirements build/oldest/lowest.txt --reinstall-package tfrebuild . pytest pytest-timeout hypothesis google-crc32c
	build/oldest/bin/pytest tests/guarantees/test_compatibility.py tests/loaders/test_loaders.py tests/loaders/test_every_format.py tests/pipelines/test_rebuild.py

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

# Zig's compiler links against an old glibc and brings its own C++ library, so this needs no container.
PROCESSOR := $(shell uname -m)
ZIG := $(CURDIR)/$(BIN)/python -m ziglang c++ -target $(PROCESSOR)-linux-gnu.2.17
wheel: .venv/.created
	@test $$(uname) = Linux || { echo "make wheel needs Linux. Elsewhere, use cibuildwheel."; exit 1; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python auditwheel build patchelf ziglang
	rm -rf build/wheel
	CC="$(ZIG)" CXX="$(ZIG)" LDSHARED="$(ZIG) -shared -s" LDCXXSHARED="$(ZIG) -shared -s" $(BIN)/python -m build --outdir build/wheel
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --plat manylinux_2_17_$(PROCESSOR) --wheel-dir dist build/wheel/*.whl

# Run it with the Python that will submit the job: make image IMAGE=... LAUNCHER=path/to/python
LAUNCHER ?= python3
image:
	docker build --file deploy/Dockerfile --tag $(or $(IMAGE),$(error name the image: make image IMAGE=...)) \
	  --platform $(or $(PLATFORM),linux/amd64) --build-arg PLATFORM=$(or $(PLATFORM),linux/amd64) \
	  --build-arg PYTHON=$$($(LAUNCHER) -c 'import sys; print("%d.%d" % sys.version_info[:2])') \
	  --build-arg BEAM=$$($(LAUNCHER) -c 'import importlib.metadata as m; print(m.version("apache-beam"))') \
	  --build-arg PINS="$$($(LAUNCHER) deploy/pins.py)" .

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

# On Linux the plain build brings gigabytes of CUDA, so the CPU build comes first. PyPI lacks that one, and
# pip finds it only where PyTorch's own index is configured. The judges that depend on PyTorch come after it.
.venv/.torch: .venv/.dev
	$(BIN)/pip install --quiet --no-compile '$(TORCH)+cpu' 2>/dev/null || $(BIN)/uv pip install --quiet --python $(BIN)/python '$(TORCH)'
	$(BIN)/uv pip install --quiet --python $(BIN)/python torchdata trl
	@touch $@
