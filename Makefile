# CMake does the building; these are the everyday commands. docs/testing.md describes the tests.

BUILD ?= build
VENV ?= .venv
TORCH_VENV ?= .venv-torch
PYTHON ?= python3
JOBS ?= $(shell nproc)
# More arguments for pytest or for the benchmarks, such as ARGS='-k s4'.
ARGS ?=

export WARPKNIT_BUILD = $(abspath $(BUILD))
# The tests give numpy no large products, and its idle threads spin.
test-plain test-sanitized test-gpu test-python test-aarch64: export OPENBLAS_NUM_THREADS = 1
PYTEST = -m pytest -n $(JOBS) --dist worksteal

# $(call cmake,FOLDER,OPTIONS) configures and builds.
cmake = cmake -S . -B $(1) --log-level=WARNING $(2) && cmake --build $(1) -j $(JOBS) -- --no-print-directory

# $(call python_with,MODULES[,FOLDER]) is the system's Python if it has the modules, or else the one in the
# folder or in $(VENV).
python_with = $(shell $(PYTHON) -c 'import importlib.util, sys; \
	sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))' $(1) && echo $(PYTHON) || echo $(or $(2),$(VENV))/bin/python)

C_FOLDERS = $(wildcard bench cli examples include kernels src support tests)
LIST_C_FILES = find $(C_FOLDERS) python -name '*.[ch]' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh'

.PHONY: all run test test-plain test-sanitized test-threads test-gpu test-python test-python-gpu test-aarch64 test-data
.PHONY: fuzz fuzz-short bench lint format clean

all:
	$(call cmake,$(BUILD))

run: all
	$(BUILD)/warpknit conv --ref-check

# The sanitized run takes the kernels that the plain one has compiled.
test: export KEEP_KERNELS = $(WARPKNIT_BUILD)/test-kernels
test: test-plain test-sanitized test-threads

test-plain: $(VENV)/tests.installed
	$(call cmake,$(BUILD),-DWARPKNIT_TESTS=ON)
	$(VENV)/bin/python $(PYTEST) $(ARGS)

# Python is not built with ASan, so the runtime is preloaded; leaks are checked in the programs alone.
test-sanitized: SANITIZE = -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS=-O1 -DWARPKNIT_TESTS=ON -DWARPKNIT_SANITIZE=address,undefined
test-sanitized: $(VENV)/tests.installed
	$(call cmake,$(BUILD)/sanitized,$(SANITIZE))
	WARPKNIT_BUILD=$(WARPKNIT_BUILD)/sanitized LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) \
		ASAN_OPTIONS=detect_leaks=0:allocator_release_to_os_interval_ms=-1 \
		$(VENV)/bin/python $(PYTEST) -m 'not gpu and not (sim and conformance)' $(ARGS)

# Only the library and one program are built with ThreadSanitizer; the simulator is the plain build's.
test-threads: THREADS = $(WARPKNIT_BUILD)/threads
test-threads:
	$(call cmake,$(BUILD),-DWARPKNIT_TESTS=ON)
	cmake -S . -B $(THREADS) --log-level=WARNING -DCMAKE_BUILD_TYPE=Debug -DWARPKNIT_TESTS=ON -DWARPKNIT_SANITIZE=thread
	cmake --build $(THREADS) -j $(JOBS) --target warpknit_faults -- --no-print-directory
	rm -rf $(THREADS)/stores
	for device in cpu cuda; do \
		WARPKNIT_DRIVER=$(WARPKNIT_BUILD)/libwarpknit_sim_driver.so WARPKNIT_NVRTC=$(WARPKNIT_BUILD)/libwarpknit_sim_nvrtc.so \
		WARPKNIT_CACHE=$(THREADS)/stores/kernels WARPKNIT_TUNING_FILE=$(THREADS)/stores/tuning.txt \
		timeout 600 $(THREADS)/warpknit_faults threads $$device || exit; \
	done

# A timeout ends its worker, and with it a hung kernel. The third such end stops the run.
test-gpu:
	$(call cmake,$(BUILD),-DWARPKNIT_TESTS=ON)
	$(call python_with,hypothesis numpy pytest pytest_timeout xdist) $(PYTEST) -m gpu \
		--timeout=120 --max-worker-restart=4 --durations=10 $(ARGS)
	$(if $(ARGS),,if $(GPU_PYTHON) -c 'import torch, nanobind'; then $(MAKE) test-python-gpu; fi)

# $(call python_package,PYTHON) builds the package for that Python, in $(BUILD)/python.
python_package = $(call cmake,$(BUILD),-DWARPKNIT_TESTS=ON -DWARPKNIT_PYTHON=ON \
	-DPython_EXECUTABLE=$$($(1) -c 'import sys; print(sys.executable)'))

# If the trained model cannot be downloaded, its tests say that they are skipped.
test-python: $(TORCH_VENV)/installed
	-test -e .test-data/resnet18.safetensors || $(call prepare_data,$(TORCH_VENV))
	$(call python_package,$(TORCH_VENV)/bin/python)
	$(TORCH_VENV)/bin/python $(PYTEST) tests/python $(shell grep -lE 'pytorch|rehearsal' tests/test_*.py) \
		-m 'pytorch and not gpu' $(ARGS)

GPU_PYTHON = $(call python_with,torch nanobind hypothesis pytest pytest_timeout xdist,$(TORCH_VENV))
test-python-gpu:
	$(call python_package,$(GPU_PYTHON))
	$(GPU_PYTHON) $(PYTEST) tests/python -m gpu --timeout=400 --durations=10 $(ARGS)

# Needs Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user. Some results are held against
# those of this machine's build.
test-aarch64: ONNX_TESTS = $(addprefix tests/test_,onnx.py cli_attention.py cli_map.py cli_reductions.py cli_rows.py)
test-aarch64: CROSS = -DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake -DWARPKNIT_WERROR=ON \
	-DCMAKE_C_COMPILER_LAUNCHER=$(abspath tests/optimise_only_arithmetic.sh)
test-aarch64: all $(VENV)/tests.installed
	$(call cmake,$(BUILD)/aarch64,$(CROSS))
	CROSS_BUILD=$(WARPKNIT_BUILD)/aarch64 CROSS_EMULATOR='qemu-aarch64 -L /usr/aarch64-linux-gnu' \
		$(VENV)/bin/python $(PYTEST) tests/cross_checks.py $(ONNX_TESTS) -k 'cross_checks or (onnx and cpu)' $(ARGS)

# Downloads a trained model for the tests. Copy .test-data to a machine that has no network.
prepare_data = PYTHONPATH=. $(1)/bin/python tests/prepare_real_layer.py .test-data/resnet18_layer.npz
test-data: $(VENV)/tests.installed
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r tests/requirements-data.txt
	$(call prepare_data,$(VENV))

# Needs clang with its libFuzzer. SECONDS=600 for each of TARGETS='code flags npy table tools tuning'.
fuzz fuzz-short:
	$(call cmake,$(BUILD),-DWARPKNIT_TESTS=ON)
	$(MAKE) -f tests/fuzz/Makefile -k -j $(JOBS) --no-print-directory BUILD=$(BUILD) $(if $(filter fuzz-short,$@),SHORT=1)

bench: all
	$(call python_with,numpy torch) -m bench --html $(BUILD)/bench.html $(ARGS)

lint: STRICT = -DWARPKNIT_TESTS=ON -DWARPKNIT_WERROR=ON
lint: $(VENV)/tests.installed $(VENV)/.ci.installed
	$(LIST_C_FILES) | xargs $(VENV)/bin/clang-format --dry-run --Werror
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	$(call cmake,$(BUILD)/strict,$(STRICT))
	find $(C_FOLDERS) -name '*.c' | xargs -P $(JOBS) -n 12 $(VENV)/bin/clang-tidy --quiet -p $(BUILD)/strict

format: $(VENV)/.ci.installed
	$(LIST_C_FILES) | xargs $(VENV)/bin/clang-format -i
	$(VENV)/bin/ruff check --select I --fix
	$(VENV)/bin/ruff format

clean:
	rm -rf $(BUILD)

# Installs FOLDER/requirements.txt, unless the same list is installed already.
$(VENV)/%.installed: %/requirements.txt
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	cmp -s $< $@ || $(VENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	cp $< $@

# PyTorch has an environment of its own, since it takes gigabytes and the other tests do without it.
$(TORCH_VENV)/installed: tests/python/requirements.txt tests/requirements.txt tests/requirements-data.txt
	test -x $(TORCH_VENV)/bin/pip || $(PYTHON) -m venv $(TORCH_VENV)
	cat $^ | cmp -s - $@ || $(TORCH_VENV)/bin/pip install --quiet --disable-pip-version-check --no-compile -r $<
	cat $^ > $@
