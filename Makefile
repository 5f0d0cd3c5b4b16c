# Every target sets up what it needs, in the virtual environment .venv.
PYTHON ?= python3
BIN := .venv/bin
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct

TTNN_VERSION ?= 0.81.1
TTNN_VENV := .venv-ttnn-$(TTNN_VERSION)
ON_BARE_MOCK := $(TTNN_VENV)/bin/python scripts/on_bare_mock.py
# ttnn has wheels for Linux with Python 3.10 and 3.12 only. conda-forge has that Python, and a torch without CUDA,
# which saves 5 GB. Where there is no conda, or PYTHON_FOR_TTNN is set, the environment is a plain virtual one.
ANY_CONDA := $(firstword $(shell for each in micromamba mamba conda; do command -v $$each || true; done))
PYTHON_FOR_TTNN ?= $(if $(ANY_CONDA),,python3.12)

CPP := $(shell find tt_tensor tests examples fuzz benchmarks -name '*.cpp' -o -name '*.hpp')
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(wildcard cmake/*.* tt_tensor/*/*.h) $(filter tt_tensor/% tests/native/reference%,$(CPP))

.PHONY: demo generate test lint docs benchmark record sanitize test-ttnn benchmark-ttnn test-huge test-neon clean

demo: .venv/built
	$(BIN)/tt-tensor convert $(MODEL) demo-cache

test: .venv/built .venv/has-test
	$(BIN)/pytest

# After adding or changing an op: the exports, Tensor's methods and the manual's table.
generate: .venv/has-test
	$(BIN)/python scripts/generate.py

lint: .venv/built .venv/has-test .venv/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CPP)

# The reference imports every package, so it needs torch and Hypothesis too.
docs: .venv/built .venv/has-test .venv/has-docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --doctree-dir build/doctrees docs build/site
	@echo "Open build/site/index.html"

# TTNN_PYTHON, if set, is a command that starts a Python which has ttnn.
benchmark: .venv/built .venv/has-test
	$(BIN)/python benchmarks/run.py

# These three install the real ttnn in an environment of its own. See docs/recording.md.
test-ttnn: $(TTNN_VENV)/built
	$(ON_BARE_MOCK) galaxy -m pytest --confcutdir tests/bridge tests/bridge/real
	$(TTNN_VENV)/bin/python -m pytest --confcutdir tests/mock tests/mock/real

benchmark-ttnn: $(TTNN_VENV)/built
	$(ON_BARE_MOCK) n150 benchmarks/inside_ttnn.py

record: $(TTNN_VENV)/built
	$(TTNN_VENV)/bin/python tests/conformance/record.py $(SUITES)

test-huge: .venv/built .venv/has-test
	$(BIN)/pytest -m huge tests/test_huge.py

# Needs Debian's g++-aarch64-linux-gnu and qemu-user.
test-neon:
	tests/native/under_qemu $(PYTHON)

# Linux and GCC. Python never frees all that it allocates, so leaks are not looked for.
# The device benchmark is left out because it starts `ps`, which can hang with ASan preloaded.
# So is a test of memory use, because ASan holds on to what is freed.
sanitize: .venv-sanitize/built
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 .venv-sanitize/bin/pytest --capture=sys \
		tests/codec tests/host_ops tests/distributed tests/device tests/api/test_convert_*.py tests/conformance tests/test_threads.py \
		tests/serialization/test_mapping.py tests/weights/quantized/test_schemes.py \
		tests/weights/quantized/test_vectors.py tests/quantize/test_matrices.py \
		--deselect tests/device/test_process.py::test_the_benchmark_runs \
		--deselect tests/device/test_mapped_weights.py::test_it_takes_no_anonymous_memory

clean:
	rm -rf .venv .venv-sanitize .venv-ttnn-* build dist

.venv/pyvenv.cfg .venv-sanitize/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)

.venv/built: $(BUILD_INPUTS) | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable ".[hub]"
	$(BIN)/python -m compileall -q tt_tensor _tt_tensor_command
	@touch $@

$(TTNN_VENV)/has-python:
	rm -rf $(@D)
ifeq ($(PYTHON_FOR_TTNN),)
	$(ANY_CONDA) create --quiet --yes --prefix "$(abspath $(@D))" --override-channels --channel conda-forge \
		python=3.12 pip "pytorch=2.13=cpu_generic*" "numpy<2"
else
	$(PYTHON_FOR_TTNN) -m venv $(@D) || { echo "ttnn needs conda, or PYTHON_FOR_TTNN set to Python 3.10 or 3.12"; exit 1; }
endif
	@touch $@

$(TTNN_VENV)/built: $(BUILD_INPUTS) | $(TTNN_VENV)/has-python
	$(@D)/bin/python -m pip install --quiet --editable ".[mock]" "ttnn==$(TTNN_VERSION)" pytest
	@touch $@

.venv/has-%: requirements-%.txt | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --requirement $<
	@touch $@

.venv-sanitize/built: $(BUILD_INPUTS) requirements-test.txt | .venv-sanitize/pyvenv.cfg
	SKBUILD_CMAKE_DEFINE=TT_TENSOR_SANITIZE=ON SKBUILD_INSTALL_STRIP=false \
		$(@D)/bin/pip install --quiet --editable . --requirement requirements-test.txt
	@touch $@
