# Tests and checks. Included by the Makefile.
VENV := build/venv/bin
SANITIZED := build/sanitized
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
UNITS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
LAYERS := ir runtime passes codegen frontend
C_FILES := $(call sources,$(LAYERS) tests/unit tests/fuzz examples)
ONLY_FORMATTED := $(shell find $(LAYERS) tests/unit -name '*.h' -o -name '*.cuh') \
  $(call sources,tests/c_interface tests/robustness tests/support)

.PHONY: fuzz fuzzers test test-programs units lint format golden $(addprefix tidy/,$(C_FILES))

# Many tests start Python, and without cached bytecode each would compile PyTorch again.
test: export PYTHONDONTWRITEBYTECODE :=
test: export PYTHONPYCACHEPREFIX := $(abspath build/bytecode)
test: test-programs
	$(VENV)/pytest -q -n auto -m "not alone"
	$(VENV)/pytest -q -m alone tests/c_interface/test_c_interface.py tests/pytorch/test_huge.py

golden: test-programs
	$(VENV)/pytest -q tests/golden/test_golden.py --rewrite-golden

test-programs:
	@tests/setup.sh test
	@+$(SUBMAKE) all
	@+$(SUBMAKE) BUILD=$(SANITIZED) CFLAGS='-O1 -g $(SANITIZE)' all units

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

lint:
	@tests/setup.sh test
	clang-format --dry-run --Werror $(C_FILES) $(ONLY_FORMATTED)
	@+$(SUBMAKE) -k $(addprefix tidy/,$(C_FILES))
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy

format:
	clang-format -i $(C_FILES) $(ONLY_FORMATTED)
	$(VENV)/ruff format

$(addprefix tidy/,$(C_FILES)): tidy/%: $(BUILD)/grammar.h $(BUILD)/lexer.h $(BUILD)/examples/delayed_cast.h
	clang-tidy --quiet $* -- $(PROJECT_FLAGS) -Iruntime -I$(BUILD)/examples -fno-caret-diagnostics

$(BUILD)/examples/delayed_cast.h: examples/delayed_cast.ir $(BUILD)/fp8c
	@mkdir -p $(@D)
	$(BUILD)/fp8c $< -D K=4096 --target=cpu -o $(@:.h=.so)
