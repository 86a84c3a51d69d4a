# Builds the fuzzers with clang and runs them, for `make fuzz` and `make fuzz-short`, from the project's root.
# What is not in SOURCES comes from the ordinary build's archives, without coverage or sanitizers.

CLANG ?= clang
TARGETS ?= code flags npy table tools tuning
SECONDS ?= 600
OUT = $(BUILD)/fuzz

PARSERS = $(wildcard support/files/*.c src/plan/*records.c src/plan/bundle.c) \
	$(addprefix support/inspect/,diagnosis.c lines.c listing.c matrix.c module.c names.c ncu_log.c ptx.c) \
	$(addprefix src/,core/config.c plan/pin.c cuda/expression.c cuda/families/simt_search.c) \
	$(addprefix src/cuda/launcher/,image.c includes.c names.c) \
	$(addprefix cli/,activation.c flags.c launch_argument.c tensor_file.c)
# What takes the parsed values. It takes too long to compile for the short run.
USERS = $(filter-out cli/main.c,$(wildcard cli/*.c)) $(wildcard src/core/*.c src/ops/*.c src/plan/*.c src/cuda/families/*.c)

ifdef SHORT
# The same inputs each time: a fixed seed, a fixed count, and nothing from an earlier run.
SOURCES = $(PARSERS)
LIMITS = -seed=1 -runs=$(if $(filter tuning,$*),2000,10000)
else
SOURCES = $(sort $(PARSERS) $(USERS))
LIMITS = -max_total_time=$(SECONDS)
endif

CLANG_FLAGS = -std=gnu11 -O1 -g -D_GNU_SOURCE -fsanitize=address,undefined -fno-sanitize-recover=all \
	-Icli -Iinclude -Ikernels -Isrc -Isupport -I$(BUILD)/cli
ARCHIVES = $(foreach part,_commands _inspect _files _reference,$(BUILD)/libwarpknit$(part).a) $(BUILD)/libwarpknit.a
PROGRAM = $(OUT)/$(if $(SHORT),short_)%

.SECONDARY:
.PHONY: all
all: $(TARGETS:%=run-%)

run-%: $(PROGRAM)
	@$(if $(SHORT),rm -rf $<.corpus &&) mkdir -p $<.corpus
	@$< $(LIMITS) -max_len=4096 -timeout=25 -close_fd_mask=3 -artifact_prefix=$(OUT)/$*- $<.corpus tests/fuzz/seeds/$* \
		2>$<.log || { tail -n 60 $<.log; exit 1; }
	@echo "$*: $$(tail -n 1 $<.log)"

$(PROGRAM): $(OUT)/tests/fuzz/fuzz_%.o $(SOURCES:%.c=$(OUT)/%.o) $(ARCHIVES)
	@$(CLANG) $(CLANG_FLAGS) -fsanitize=fuzzer $^ -o $@

$(OUT)/tests/fuzz/fuzz_tuning.o: CLANG_FLAGS += -DSIMULATED_DRIVER='"$(abspath $(BUILD))/libwarpknit_sim_driver.so"'
$(OUT)/%.o: %.c
	@mkdir -p $(@D)
	@$(CLANG) $(CLANG_FLAGS) -fsanitize=fuzzer-no-link -MMD -MP -c $< -o $@

-include $(SOURCES:%.c=$(OUT)/%.d) $(TARGETS:%=$(OUT)/tests/fuzz/fuzz_%.d)
