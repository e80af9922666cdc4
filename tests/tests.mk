# Tests and checks. Included by the Makefile.
VENV := build/venv/bin
SANITIZED := build/sanitized
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
UNITS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
LAYERS := ir runtime passes codegen frontend
C_FILES := $(call sources,$(LAYERS) tests/unit tests/fuzz examples)
ONLY_FORMATTED := $(shell find $(LAYERS) tests/unit -name '*.h' -o -name '*.cuh') \
  $(call sources,tests/c_interface tests/robustness tests/support)

PYTHON ?= $(VENV)/python
PYTEST = $(PYTHON) -m pytest -q
TIDY := $(addprefix tidy/,$(C_FILES))

.PHONY: test test-long test-gpu test-gpu-short test-programs units golden reference fuzz fuzzers \
  lint lint-long lint-format lint-python lint-types format $(TIDY)

# Many tests start Python, and without cached bytecode each would compile PyTorch again.
SUITES := test test-long test-gpu test-gpu-short
$(SUITES): export PYTHONDONTWRITEBYTECODE :=
$(SUITES): export PYTHONPYCACHEPREFIX := $(abspath build/bytecode)
$(SUITES): test-programs

# worksteal keeps a file's tests, which share builds and imports, on one worker, and still leaves no worker idle.
PARALLEL := -n auto --dist=worksteal
ALONE := -m alone tests/c_interface/test_c_interface.py tests/pytorch/test_huge.py

test:
	$(PYTEST) $(PARALLEL)

test-long test-gpu: test-%:
	$(PYTEST) --suite=$* $(PARALLEL) -m "not alone"
	$(PYTEST) --suite=$* $(ALONE)

test-gpu-short:
	$(PYTEST) --suite=gpu-short $(PARALLEL)

golden: test-programs
	$(PYTEST) tests/golden/test_golden.py tests/project/test_tour.py --rewrite-golden

reference:
	@tests/setup.sh test
	$(PYTHON) tests/reference/generator tests/reference

test-programs:
	@tests/setup.sh test
	@+$(SUBMAKE) all
	@+$(SUBMAKE) BUILD=$(SANITIZED) CFLAGS='-Og -g $(SANITIZE)' all units

units: $(UNITS)

$(UNITS): %: %.o $(COMPILER) $(RUNTIME)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBRARIES) -lcmocka -o $@

# libFuzzer, for FUZZ_SECONDS on each kind of file. What it finds lands in build/fuzz.
FUZZ_SECONDS ?= 600
FUZZ := build/fuzz
FUZZ_RUN = $(FUZZ)/tests/fuzz/fuzz_$(1) -max_total_time=$(FUZZ_SECONDS) -max_len=40000 -timeout=60 \
  -artifact_prefix=$(FUZZ)/ $(FUZZ)/$(1)
FUZZERS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/*.c))

fuzz:
	@+$(SUBMAKE) BUILD=$(FUZZ) CC=clang CFLAGS='-O1 -g $(SANITIZE) -fsanitize=fuzzer-no-link' fuzzers
	@mkdir -p $(FUZZ)/source $(FUZZ)/tensors
	$(call FUZZ_RUN,source) tests/numerics/graphs tests/golden
	$(call FUZZ_RUN,tensors) tests/compatibility tests/reference

fuzzers: $(FUZZERS)

$(FUZZERS): %: %.o $(COMPILER) $(RUNTIME)
	$(CC) $(CFLAGS) -fsanitize=fuzzer $^ $(LIBRARIES) -o $@

# The static analyzer is nearly all of clang-tidy's time. `make lint` runs it on a sample: the parser of safetensors
# files, and the first few C files that are edited or that the last commit changed.
CHANGED = $(shell { git diff --name-only HEAD; git diff --name-only HEAD~ HEAD; } 2>/dev/null)
ANALYZED ?= frontend/files/safetensors.c $(wordlist 1,3,$(filter $(C_FILES),$(CHANGED)))
MYPY_CONFIG ?= tests/mypy_quick.ini

lint:
	@tests/setup.sh test
	@+$(SUBMAKE) -k ANALYZED='$(ANALYZED)' lint-types lint-python lint-format $(TIDY)

lint-long:
	@+$(MAKE) --no-print-directory lint ANALYZED=% MYPY_CONFIG=pyproject.toml

lint-format:
	clang-format --dry-run --Werror $(C_FILES) $(ONLY_FORMATTED)

lint-python:
	$(VENV)/ruff check
	$(VENV)/ruff format --check

lint-types:
	$(VENV)/mypy --config-file=$(MYPY_CONFIG)

format:
	clang-format -i $(C_FILES) $(ONLY_FORMATTED)
	$(VENV)/ruff format

$(TIDY): tidy/%: $(BUILD)/grammar.h $(BUILD)/lexer.h $(BUILD)/examples/delayed_cast.h
	clang-tidy --quiet $(if $(filter $(ANALYZED),$*),,--checks='-clang-analyzer-*') $* -- \
	  $(PROJECT_FLAGS) -Iruntime -I$(BUILD)/examples -fno-caret-diagnostics

$(BUILD)/examples/delayed_cast.h: examples/delayed_cast.ir $(BUILD)/fp8c
	@mkdir -p $(@D)
	$(BUILD)/fp8c $< -D K=4096 --target=cpu -o $(@:.h=.so)
