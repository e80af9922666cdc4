# make            build/fp8c
# make example    set up, then compile and run an example
# make install    under PREFIX (/usr/local) and DESTDIR; make uninstall undoes it
# make test       set up, then run the quick suite; also test-long, test-gpu and test-gpu-short
# make lint       formatting and static checks; lint-long runs the static analyzer on every file
# make golden     rewrite the expected files of the golden tests
# docs/testing.md has the other targets for tests.
BUILD ?= build
CFLAGS ?= -O2 -g
PREFIX ?= /usr/local

# A toolkit if there is one; otherwise tests/setup.sh fetches NVIDIA's wheels.
FETCHED_CUDA := $(abspath build/cuda/nvidia/cu13)
SYSTEM_CUDA ?= /usr/local/cuda
CUDA := $(patsubst %/include/cuda.h,%,$(firstword $(shell grep -ls 'define CUDA_VERSION 13' /dev/null \
  $(addsuffix /include/cuda.h,$(CUDA_HOME) $(FETCHED_CUDA) $(SYSTEM_CUDA)))))

RUNTIME_ARCHIVE := $(BUILD)/runtime.a
PROJECT_FLAGS := -std=c11 -D_GNU_SOURCE -Wall -Wextra -Wshadow -ffp-contract=off -I. -I$(BUILD) -isystem $(CUDA)/include \
  -DRUNTIME_ARCHIVE='"$(RUNTIME_ARCHIVE)"' $(if $(filter $(FETCHED_CUDA),$(CUDA)),-DFP8C_FETCHED_CUDA='"$(CUDA)"')
LIBRARIES := -lcjson -lm -ldl -lpthread

objects = $(patsubst %.c,$(BUILD)/%.o,$(1))
sources = $(wildcard $(foreach layer,$(1),$(layer)/*.c $(layer)/*/*.c))
RUNTIME := $(call objects,$(call sources,runtime ir/tables))
COMPILER := $(filter-out $(RUNTIME) %/main.o,$(call objects,$(call sources,ir passes codegen frontend))) \
  $(BUILD)/grammar.o $(BUILD)/lexer.o

.PHONY: all setup example install uninstall clean
.DELETE_ON_ERROR:
all: $(BUILD)/fp8c

$(BUILD)/fp8c: $(BUILD)/frontend/main.o $(COMPILER) $(RUNTIME)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBRARIES) -o $@

$(BUILD)/%.o: %.c
	$(if $(CUDA),,$(error No CUDA 13 headers: set CUDA_HOME, or run `make setup` to fetch them))
	@mkdir -p $(@D)
	$(CC) $(PROJECT_FLAGS) $(CFLAGS) -MMD -MP -c $< -o $@
	@sed -n 's|^EMBED(.*, "\(.*\)");|$@: \1|p' $< >> $(@:.o=.d)

# The runtime, with the tables that it reads, is linked into every model.so, from an archive inside fp8c.
$(RUNTIME): PROJECT_FLAGS += -fPIC -fvisibility=hidden
$(BUILD)/codegen/link/link.o: $(RUNTIME_ARCHIVE)
$(RUNTIME_ARCHIVE): $(RUNTIME)
	rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/grammar.c $(BUILD)/grammar.h &: frontend/parser/grammar.y
	@mkdir -p $(@D)
	bison -Wall --defines=$(BUILD)/grammar.h -o $(BUILD)/grammar.c $<

$(BUILD)/lexer.c $(BUILD)/lexer.h &: frontend/parser/lexer.l
	@mkdir -p $(@D)
	flex --header-file=$(BUILD)/lexer.h -o $(BUILD)/lexer.c $<

$(BUILD)/grammar.o $(BUILD)/lexer.o $(BUILD)/frontend/parser/parse.o: $(BUILD)/grammar.h $(BUILD)/lexer.h
$(BUILD)/grammar.o $(BUILD)/lexer.o: %.o: %.c
	$(CC) $(PROJECT_FLAGS) $(CFLAGS) -Wno-shadow -MMD -MP -c $< -o $@

# A second make sees what the set-up has installed.
SUBMAKE := $(MAKE) --no-print-directory -s -j$(shell nproc)

setup:
	@tests/setup.sh build

example: setup
	@+$(SUBMAKE) all
	@examples/first_run.sh $(BUILD)

$(BUILD)/fp8c.1: frontend/cli/manual.sh $(BUILD)/fp8c
	$^ > $@

INSTALLED := "$(DESTDIR)$(PREFIX)"
install: $(BUILD)/fp8c $(BUILD)/fp8c.1
	install -D $(BUILD)/fp8c $(INSTALLED)/bin/fp8c
	install -D -m 644 runtime/fp8c.h $(INSTALLED)/include/fp8c.h
	install -D -m 644 $(BUILD)/fp8c.1 $(INSTALLED)/share/man/man1/fp8c.1
	install -D -m 644 -t $(INSTALLED)/share/doc/fp8c README.md
	install -D -m 644 -t $(INSTALLED)/share/doc/fp8c/docs docs/*
	install -D -m 644 -t $(INSTALLED)/share/doc/fp8c/examples examples/*.*
ifeq ($(CUDA),$(FETCHED_CUDA))
	install -D -m 644 -t $(INSTALLED)/lib/fp8c/lib $(addprefix $(CUDA)/lib/,libnvrtc.so.13 libnvrtc-builtins.so.13.* libcublasLt.so.13)
endif

uninstall:
	rm -rf $(foreach path,bin/fp8c include/fp8c.h lib/fp8c share/man/man1/fp8c.1 share/doc/fp8c,$(INSTALLED)/$(path))

include tests/tests.mk

clean:
	rm -rf $(BUILD)

-include $(wildcard $(BUILD)/*.d $(BUILD)/*/*.d $(BUILD)/*/*/*.d)
