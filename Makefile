PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

PACKAGES := $(shell find plugin ops datamodules configs -name __init__.py)
NATIVE := ops/CMakeLists.txt $(wildcard ops/cpu/csrc/*)
KERNEL_TESTS := convolution int8 local_response normalization pooling voxel_means wide_layers
CLANG_FORMATTED := $(shell find ops tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

# Python that finds the package in build/types. -S keeps the editable install out of its sight.
SITE = $$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
IN_TYPES = PYTHONPATH="build/types:$(SITE)" $(BIN)/python -S -c

.PHONY: setup train docs wheel lint typecheck format bench
.PHONY: test test-arm test-clang test-exports test-javascript test-lowest test-sanitized test-slow test-spconv test-wheel
.DELETE_ON_ERROR:

setup: .venv/installed

include cuda.mk

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Reinstalls after a change to the C++, and for a new package, which the install must map.
# setuptools builds Hydra's parser runtime, which PyPI has only as source.
.venv/installed: pyproject.toml $(NATIVE) $(PACKAGES) | $(BIN)/python
	$(BIN)/pip install 'pip>=23.1' 'setuptools>=70.1' 'scikit-build-core>=1.2' cmake ninja --quiet
	$(BIN)/pip install --no-build-isolation --editable '.[dev]' $(PIP_FLAGS)
	touch $@

train: setup
	$(BIN)/python train.py $(or $(ARGS),experiment=pendigits_quick)

# Test workers share the cores, so threads must sleep while they wait instead of spinning.
test test-arm test-clang test-exports test-lowest test-slow test-sanitized: export OMP_WAIT_POLICY = PASSIVE

test: setup
	$(BIN)/python -m pytest -n 2 --dist worksteal -m 'not slow' $(ARGS)

# Whole runs and sweeps, jobs of many processes, torch's tracing, and one test that needs 9 GB.
test-slow: setup
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow $(ARGS)

# The operator tests again, on kernels built with AddressSanitizer for each instruction set that
# this processor runs. Warnings are errors here.
test-sanitized: setup
	$(BIN)/cmake -S ops -B build/sanitized -G Ninja -DSPARSELIGHT_SANITIZE=ON -DSPARSELIGHT_WERROR=ON
	$(BIN)/cmake --build build/sanitized --target $$($(BIN)/python -c \
	  'from sparselight.ops.cpu.library import available_isas; print(*available_isas())')
	LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	$(BIN)/python -m pytest -n 2 --kernels build/sanitized -m 'not large' tests/ops

# The kernels' tests again, on a build by Clang. Warnings are errors here too.
test-clang: setup
	$(BIN)/cmake -S ops -B build/clang -G Ninja -DCMAKE_CXX_COMPILER=clang++ \
	  -DCMAKE_BUILD_TYPE=Release -DSPARSELIGHT_WERROR=ON
	$(BIN)/cmake --build build/clang
	$(BIN)/python -m pytest --kernels build/clang -m 'not slow' tests/nn/test_fusion.py \
	  $(patsubst %,tests/ops/test_%.py,$(KERNEL_TESTS))

# The kernels' tests again, on the Arm builds under qemu. Debian has the two packages that it needs:
# g++-aarch64-linux-gnu and qemu-user.
test-arm: setup
	$(BIN)/cmake -S ops -B build/arm -G Ninja --toolchain $(CURDIR)/tests/arm/toolchain.cmake \
	  -DCMAKE_BUILD_TYPE=Release -DSPARSELIGHT_WERROR=ON
	$(BIN)/cmake --build build/arm
	aarch64-linux-gnu-g++ -O1 -Wall -Werror tests/arm/server.cpp -o build/arm/server
	SPARSELIGHT_TEST_ARM=$(CURDIR)/build/arm $(BIN)/python -m pytest -m 'not slow' -k 'not reference' \
	  $(patsubst %,tests/ops/test_%.py,$(KERNEL_TESTS) non_finite) \
	  tests/models/test_int8.py tests/arm/check_arm.py $(ARGS)

# The stand-in against spconv's own CPU build, which has wheels for only some platforms. It gets a
# folder of its own, without the copies of NumPy and SymPy that would hide those that torch uses.
build/spconv: | $(BIN)/python
	rm -rf $@.partial
	$(BIN)/pip install --quiet --only-binary :all: --target $@.partial spconv==2.3.8
	rm -rf $@.partial/numpy* $@.partial/sympy*
	mv $@.partial $@

# Where it does not install, pytest reports the skip, and ends with 5 for "no test ran".
test-spconv: setup
	-$(MAKE) --no-print-directory build/spconv
	PYTHONPATH=build/spconv $(BIN)/python -m pytest tests/compat/test_spconv_oracle.py $(ARGS) || [ $$? = 5 ]

# Too slow for CI: torch records each packaged network four times.
test-exports: setup
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/export/check_full_size.py $(ARGS)

examples/javascript/node_modules: examples/javascript/package.json
	npm install --prefix examples/javascript --no-package-lock --no-audit --no-fund
	touch $@

test-javascript: setup examples/javascript/node_modules
	$(BIN)/python -m pytest tests/export/check_javascript.py

# The kernels use the OpenMP runtime that torch has loaded. A copy in the wheel would be a second
# pool of threads, which competes with torch's.
wheel: setup
	rm -rf build/wheel dist
	$(BIN)/python -m build --no-isolation --sdist --wheel --outdir build/wheel
	$(BIN)/auditwheel repair --exclude libgomp.so.1 --wheel-dir dist build/wheel/*.whl
	mv build/wheel/*.tar.gz dist

test-wheel: wheel
	$(BIN)/python -m pytest tests/check_wheel.py

# The lowest versions that pyproject.toml allows, in an environment of their own, about 7 GB. The
# second install adds the test tools and leaves those versions. Give the lowest Python as PYTHON.
build/lowest/installed: pyproject.toml $(NATIVE) $(PACKAGES) | setup
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --clear --seed --python $(PYTHON) $(@D)
	$(BIN)/uv pip install --python $(@D) --resolution lowest-direct --editable '.[formats,onnx,sweep]'
	$(BIN)/uv pip install --python $(@D) --editable '.[test]'
	touch $@

test-lowest: build/lowest/installed
	PATH="$(CURDIR)/build/lowest/bin:$$PATH" python -m pytest -n 2 --dist worksteal -m 'not large' $(ARGS)

# Any warning, such as for a link that leads nowhere, is an error.
docs: setup
	rm -rf build/docs docs/reference/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning --keep-going docs build/docs
	@echo "Open build/docs/index.html"

lint: typecheck
	$(IN_TYPES) 'from importlinter.cli import lint_imports_command as main; main(["--no-cache"])'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CLANG_FORMATTED)

typecheck: setup
	rm -rf build/types && mkdir -p build/types/sparselight
	ln -s "$(CURDIR)"/plugin/* "$(CURDIR)"/ops "$(CURDIR)"/datamodules "$(CURDIR)"/configs build/types/sparselight
	$(BIN)/mypy

format: setup
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CLANG_FORMATTED)

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)
