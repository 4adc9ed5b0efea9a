# make          build build/gpuwire and build/libgpuwire.so
# make demo     serve one request and block another, through the daemon
# make test     run the tests
# docs/development.md lists the other targets and variables.

BUILD ?= build
PREFIX ?= /usr/local
CFLAGS ?= -O2 -g
CLANG ?= clang
PYTHON ?= /usr/bin/python3
JOBS ?= $(shell nproc)
# Most tests wait more than they compute. 0 runs them one by one, in pytest's own process.
TEST_JOBS ?= $(shell echo $$(($(JOBS) < 4 ? 2 * $(JOBS) : 8)))
FUZZ_SECONDS ?= 10
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard tests/fuzz/*.c)))
ifeq ($(origin NVCC),undefined)
NVCC := $(shell scripts/find-nvcc nvcc /usr/local/cuda/bin/nvcc)
else ifneq ($(NVCC),)
ifeq ($(shell scripts/find-nvcc $(NVCC)),)
$(error $(NVCC) is not the nvcc of CUDA 12 or later; with NVCC= the GPU engine is left out)
endif
endif

PACKAGES := yaml-0.1 libbpf libxdp libsystemd libmicrohttpd libcurl jansson zlib libidn2 \
            libibverbs libmlx5 hwloc liburing libpcap libmnl
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wno-missing-field-initializers \
            $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all)
STEER_OBJECT := $(BUILD)/objects/kernels/steer/steer.bpf.o
FLOWS_OBJECT := $(BUILD)/objects/lib/xdp/flows.bpf.o
SOURCE_FLAGS = -std=gnu11 -D_GNU_SOURCE -I. -Iinclude -DSTEER_OBJECT_PATH='"$(STEER_OBJECT)"' \
               -DFLOWS_OBJECT_PATH='"$(FLOWS_OBJECT)"' \
               $(shell pkg-config --silence-errors --cflags $(PACKAGES)) $(CUDA_INCLUDES)
BPF_FLAGS = -target bpf -mcpu=v2 -std=gnu11 -I. -Iinclude -idirafter /usr/include/$(shell uname -m)-linux-gnu
LIBRARIES = $(shell pkg-config --libs $(PACKAGES)) $(CUDA_LIBRARIES) -pthread

CUDA_KERNELS := $(shell find kernels tools -name '*.cu')
CUDA_SOURCES := $(wildcard daemon/engine/cuda/*.c lib/cuda/*.c)
SOURCES := $(filter-out tools/cli/% tools/schema/% %/without_cuda.c %.bpf.c $(CUDA_SOURCES), \
                        $(sort $(shell find daemon lib tools -name '*.c')))
ifneq ($(NVCC),)
CUDA_HOME ?= $(abspath $(dir $(realpath $(shell command -v $(NVCC))))..)
CUDA_INCLUDES := $(addprefix -isystem ,$(filter-out /usr/include, \
                   $(wildcard $(CUDA_HOME)/include $(CUDA_HOME)/targets/*-linux/include)))
CUDA_LIBRARIES := -L$(CUDA_HOME)/lib64 -L$(CUDA_HOME)/lib -lcudart_static -ldl -lrt
# The GPUs that get machine code: Ampere and Ada, Hopper, and both Blackwells if nvcc knows them.
ifeq ($(CUDA_ARCHS),)
override CUDA_ARCHS := $(filter $(patsubst sm_%,%,$(shell $(NVCC) --list-gpu-code)),80 90 100 120)
endif
# The source is the same from Hopper on, so those GPUs share one PTX. Later ones compile it.
PTX_FOR = $(if $(filter 8%,$1),80,90)
CUDA_PTX := $(lastword $(sort $(foreach arch,$(CUDA_ARCHS),$(call PTX_FOR,$(arch)))))
CUDA_DEFINES := -DCUDA_ARCHS='"$(CUDA_ARCHS)"' -DCUDA_PTX=$(CUDA_PTX)
CUDA_12 := $(findstring release 12.,$(shell $(NVCC) --version))
# Line numbers are for profilers. CUDA 12.0's ptxas overflows its stack on those of the workers.
LINE_INFO := $(if $(CUDA_12),,-lineinfo)
# CUDA 12.0's optimiser crashes on the workers in about half of its runs, unless glibc overwrites
# the memory that it frees. The PTX is the same either way.
NVCC_ENVIRONMENT := $(if $(CUDA_12),MALLOC_PERTURB_=165)
NVCC_FLAGS := --threads 2 -O3 -std=c++20 $(LINE_INFO) -I. -Iinclude \
              $(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(call PTX_FOR,$(arch)),code=sm_$(arch)) \
              -gencode arch=compute_$(CUDA_PTX),code=compute_$(CUDA_PTX) \
              -Xcompiler -Wall,-Wextra,-Wno-missing-field-initializers,-fno-exceptions,-fno-threadsafe-statics \
              -Xcompiler -Wno-deprecated-enum-enum-conversion \
              $(if $(WERROR),-Werror all-warnings -Xcompiler -Werror)
SOURCES += $(CUDA_SOURCES) $(CUDA_KERNELS)
$(BUILD)/objects/daemon/engine/cuda/% tidy/daemon/engine/cuda/%: SOURCE_FLAGS += $(CUDA_DEFINES)
else
SOURCES += daemon/engine/without_cuda.c lib/without_cuda.c
endif

OBJECTS := $(SOURCES:%=$(BUILD)/objects/%.o)
CLI_OBJECTS := $(patsubst %,$(BUILD)/objects/%.o,$(wildcard tools/cli/*.c))
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/test_*.c))
UNIT_SUPPORT := $(patsubst %,$(BUILD)/objects/%.o,$(wildcard tests/unit/support/*.c))
CPU_ENGINE := $(BUILD)/objects/daemon/engine/cpu.c.o
LINK = $(CC) $(CFLAGS) $(SANITIZERS) $(LDFLAGS) -o $@ $^ $(LIBRARIES)
AGAIN = $(MAKE) --no-print-directory -j$(JOBS)

.PHONY: all programs demo test test-mlx5 test-sanitized test-old-kernel lint tidy format gpu-bundle install clean FORCE
.SECONDARY:

# The goals that people type install what is missing first, and so build in a second make.
all:
	@scripts/install-deps build
	@$(AGAIN) $(BUILD)/gpuwire library
ifeq ($(NVCC),)
	@echo "No nvcc of CUDA 12 or later was found, so this gpuwire has the CPU engine alone. For the GPU"
	@echo "engine, install CUDA from https://developer.nvidia.com/cuda-downloads and run make again."
endif

.PHONY: unit-tests
unit-tests: $(UNIT_TESTS)
programs: $(BUILD)/gpuwire unit-tests $(BUILD)/tests/mlx5-model.so

demo: all
	@scripts/install-deps demo
	@scripts/demo $(BUILD)/gpuwire

test:
	@scripts/install-deps build test
	@$(AGAIN) programs tools suricata
	GPUWIRE_BUILD=$(BUILD) $(PYTHON) -m pytest -n $(TEST_JOBS) --dist loadfile $(PYTEST_FLAGS)

.PHONY: tools
tools:
	@scripts/unpack-tool $(BUILD)/tools /usr/bin/promtool promtool prometheus
	@scripts/unpack-tool $(BUILD)/tools /usr/sbin/nginx nginx
	@scripts/unpack-tool --whole $(BUILD)/tools /usr/bin/fail2ban-server fail2ban
	@scripts/unpack-eve-schema $(BUILD)/tools
	$(if $(NVCC),-@scripts/fetch-cuobjdump $(BUILD)/tools)

.PHONY: fuzz fuzzers
fuzz:
	@scripts/install-deps build fuzz
	@$(AGAIN) fuzzers BUILD=$(BUILD)/fuzz CC=$(CLANG) SANITIZE=1 NVCC= \
	    CFLAGS='-O1 -g1 -fsanitize=fuzzer-no-link'

fuzzers: $(FUZZ_TARGETS:%=fuzzed/%)

fuzzed/%: $(BUILD)/fuzz-% FORCE
	@scripts/fuzz $(BUILD) $(FUZZ_SECONDS) $*

$(BUILD)/fuzz-pcapfile: LDFLAGS += -Wl,--wrap=input_peek
$(BUILD)/fuzz-%: $(BUILD)/objects/tests/fuzz/%.c.o $(BUILD)/objects/tests/fuzz/support/fuzz.c.o \
                 $(BUILD)/fuzzed.a
	@echo "  LINK  $@"
	@$(LINK) -fsanitize=fuzzer -Wl,--wrap=list_file_read

# Each fuzzer takes what it calls from here. None calls a tool, the supervisor or an engine.
NOT_FUZZED := $(CPU_ENGINE) $(addprefix $(BUILD)/objects/,tools/% daemon/supervisor/% daemon/stats/%)
$(BUILD)/fuzzed.a: $(BUILD)/objects/tests/unit/support/solo.c.o $(filter-out $(NOT_FUZZED),$(OBJECTS))
	@rm -f $@ && $(AR) qcs $@ $^

.PHONY: test-package deb
test-package: all
	@scripts/install-deps test manual deb container
	GPUWIRE_BUILD=$(BUILD) $(PYTHON) -m pytest -m package $(PYTEST_FLAGS)

test-mlx5:
	@$(MAKE) --no-print-directory test PYTEST_FLAGS='tests/e2e/mlx5 $(PYTEST_FLAGS)'

test-sanitized:
	@$(MAKE) --no-print-directory test BUILD=$(BUILD)/sanitized SANITIZE=1 NVCC= CFLAGS='-O1 -g1'

# Emulation is slow, so these are the tests whose outcome depends on the kernel's version.
OLD_KERNEL_TESTS := service or steers or numbered_frames or cannot_send or without_multi_buffer or groups \
                    or (flow_takes and xdp) or cannot_pass_sockets or not_counted_again
test-old-kernel:
	@scripts/install-deps build test qemu
	@$(AGAIN) programs
	@scripts/in-qemu $(BUILD)/qemu 'modprobe veth && GPUWIRE_BUILD=$(BUILD) $(PYTHON) -m pytest \
	    -vv --color=no tests/e2e/test_xdp*.py tests/e2e/library -k "$(OLD_KERNEL_TESTS)"'

.PHONY: test-dpdk-qemu
test-dpdk-qemu:
	@scripts/install-deps build test qemu
	@$(AGAIN) programs
	@scripts/dpdk-in-qemu $(BUILD) $(PYTEST_FLAGS)

# The CPU engine for other processors, under qemu-user.
CROSS_ARCHS ?= arm64 riscv64
.PHONY: test-cross
test-cross:
	@scripts/install-deps build test cross
	+@for arch in $(CROSS_ARCHS); do \
	    JOBS=$(JOBS) PYTHON=$(PYTHON) scripts/test-cross $(BUILD)/cross/$$arch $$arch $(PYTEST_FLAGS) || exit; \
	done

lint:
	@scripts/install-deps build lint
	@scripts/lint $(BUILD)

format:
	@scripts/install-deps lint
	@scripts/lint $(BUILD) --fix

.PHONY: benchmark benchmark-programs
benchmark:
	@scripts/install-deps build benchmark
	@$(AGAIN) benchmark-programs suricata
	PYTHONPATH=scripts $(PYTHON) -m benchmark --program $(BUILD)/gpuwire \
	    --results $(BUILD)/benchmark.json $(BENCHMARK_FLAGS)

# Without it, its row is not measured, and the test that compares with it is skipped.
.PHONY: suricata
suricata:
	-@scripts/benchmark/peers/unpack-suricata $(BUILD)/tools

# Each of the bundle's programs holds the kernels, so by default it leaves Blackwell to the PTX.
BUNDLE_ARCHS = $(if $(filter override,$(origin CUDA_ARCHS)),80 90,$(CUDA_ARCHS))
gpu-bundle:
	@test -n "$(NVCC)" || { echo "A GPU bundle needs nvcc, which was not found." >&2; exit 1; }
	@scripts/install-deps build test benchmark bundle
	@$(AGAIN) tools suricata
	@$(AGAIN) programs BUILD=$(BUILD)/bundled STAGES=tests/stages CUDA_ARCHS='$(BUNDLE_ARCHS)'
	@scripts/gpu-bundle $(BUILD) $(BUILD)/bundled

install: all
	@scripts/install-deps manual python3
	@$(AGAIN) python
	@scripts/install-library $(BUILD) '$(DESTDIR)' '$(PREFIX)'
	@scripts/install-python $(BUILD) '$(DESTDIR)' '$(PREFIX)'
	@scripts/install $(BUILD)/gpuwire '$(DESTDIR)' '$(PREFIX)'

deb: all
	@scripts/install-deps manual deb
	@$(AGAIN) python
	@scripts/make-deb $(BUILD)

clean:
	rm -rf $(BUILD)

$(BUILD)/gpuwire: $(CLI_OBJECTS) $(OBJECTS)
	@echo "  LINK  $@"
	@$(LINK)

.PHONY: schema
schema: $(BUILD)/write-schema
	$< >config/gpuwire.schema.json

programs: $(BUILD)/write-schema
$(BUILD)/write-schema: $(BUILD)/objects/tools/schema/main.c.o $(OBJECTS)
	@echo "  LINK  $@"
	@$(LINK) -s

$(BUILD)/tests/%: $(BUILD)/objects/tests/unit/%.c.o $(UNIT_SUPPORT) $(OBJECTS)
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(LINK) -lcmocka

$(BUILD)/tests/mlx5-model.so: $(wildcard tests/mlx5/model/*.[ch]) $(BUILD)/flags
	@mkdir -p $(@D)
	@echo "  CC    $@"
	@$(CC) $(SOURCE_FLAGS) $(CFLAGS) $(WARNINGS) $(SANITIZERS) -fPIC -shared -o $@ \
	    $(filter %.c,$^) -pthread -ldl -ljansson

programs: $(BUILD)/tests/nic-quirks.so
$(BUILD)/tests/nic-quirks.so: tests/e2e/support/nic_quirks.c $(BUILD)/flags
	@mkdir -p $(@D)
	@echo "  CC    $@"
	@$(CC) $(SOURCE_FLAGS) $(CFLAGS) $(WARNINGS) -fPIC -shared -o $@ $<

# The program with GPUs that a test makes up. They can be listed and chosen, but run nothing.
programs: $(BUILD)/tests/made-up-gpus
$(BUILD)/tests/made-up-gpus: $(BUILD)/objects/tests/topology/made_up_gpus.c.o $(CLI_OBJECTS) $(OBJECTS)
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(LINK) -s -Wl,--wrap=gpu_list,--wrap=gpu_find,--wrap=gpu_exports_dmabuf \
	    -Wl,--wrap=gpu_is_coming_up

STAND_IN_WRAPS := -Wl,--wrap=gpu_find,--wrap=gpu_backend,--wrap=gpu_memory_allocate,--wrap=gpu_memory_free \
                  -Wl,--wrap=gpu_pin,--wrap=gpu_unpin

# The program with threads for a GPU, which a signal makes fault or stall.
programs: $(BUILD)/tests/mortal-gpu
$(BUILD)/tests/mortal-gpu: $(BUILD)/objects/tests/failover/mortal_gpu.c.o $(CLI_OBJECTS) $(OBJECTS)
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(LINK) $(STAND_IN_WRAPS)

# The program with fibres for a GPU's threads, so that the code in which they cooperate runs here.
programs: $(BUILD)/tests/emulated-gpu
$(BUILD)/objects/tests/simt/% tidy/tests/simt/%: SOURCE_FLAGS := -Itests/simt $(SOURCE_FLAGS)
$(BUILD)/tests/emulated-gpu: $(patsubst %,$(BUILD)/objects/%.o,$(wildcard tests/simt/*.c)) $(CLI_OBJECTS) $(OBJECTS)
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(LINK) $(STAND_IN_WRAPS) \
	    -Wl,--wrap=gpu_time_reading,--wrap=gpu_time_round_trips \
	    -Wl,--wrap=gpu_map_register,--wrap=gpu_unmap_register \
	    -Wl,--wrap=gpu_orders_device_writes,--wrap=gpu_memory_write \
	    -Wl,--wrap=gpu_exports_dmabuf,--wrap=gpu_memory_export,--wrap=gpu_memory_stop_exporting

WARP_TESTS := test_staged_sums test_turns
$(WARP_TESTS:%=$(BUILD)/objects/tests/unit/%.c.o) $(WARP_TESTS:%=tidy/tests/unit/%.c): SOURCE_FLAGS := -Itests/simt $(SOURCE_FLAGS)
$(WARP_TESTS:%=$(BUILD)/tests/%): $(BUILD)/objects/tests/simt/fibres.c.o

# The program with faults planted in its CPU engine's ConnectX code, for the model to catch.
programs: $(BUILD)/tests/planted-faults
$(BUILD)/tests/planted-faults: tests/mlx5/faults.sed $(CLI_OBJECTS) $(OBJECTS)
	@echo "  CC    $@"
	@rm -rf $(BUILD)/faults && mkdir -p $(@D) $(BUILD)/faults
	@cp --parents include/gpuwire/device/mlx5_*.h $(BUILD)/faults
	@sed -i -f $< $(BUILD)/faults/include/gpuwire/device/mlx5_*.h
	@$(CC) -I$(BUILD)/faults/include $(SOURCE_FLAGS) -O0 $(SANITIZERS) -s -o $@ daemon/engine/cpu.c \
	    $(filter-out $< $(CPU_ENGINE),$^) $(LIBRARIES)

# Optimising the data plane takes six times as long as compiling it, and these copies need no speed.
$(BUILD)/objects/tests/simt/emulated_gpu.c.o $(BUILD)/objects/tests/failover/mortal_gpu.c.o: OPTIMISATION = -O0

# Rewritten only when it would change, so that other flags, or a new nvcc, rebuild everything.
$(BUILD)/flags: FORCE
	@mkdir -p $(@D)
	@echo '$(CC) $(CFLAGS) $(WARNINGS) $(SANITIZERS) $(if $(NVCC),$(CUDA_ARCHS) $(NVCC))' >$@.new
	@cmp -s $@.new $@ && rm $@.new || mv $@.new $@

$(BUILD)/objects/%.c.o: %.c $(BUILD)/flags
	@mkdir -p $(@D)
	@echo "  CC    $<"
	@$(CC) $(SOURCE_FLAGS) $(CPPFLAGS) $(CFLAGS) $(OPTIMISATION) $(WARNINGS) $(SANITIZERS) \
	    -MMD -MP -c $< -o $@

# ptxas's report stays beside the object, for tests/e2e/test_kernel_resources.py. The rest is shown.
$(BUILD)/objects/%.cu.o: %.cu $(BUILD)/flags
	@mkdir -p $(@D)
	@echo "  NVCC  $<"
	@$(NVCC_ENVIRONMENT) $(NVCC) $(NVCC_FLAGS) -Xptxas -v -MMD -MP -c $< -o $@ 2>$(@:.o=.log); status=$$?; \
	    grep -Ev '^ptxas info|bytes stack frame' $(@:.o=.log) >&2; exit $$status

$(BUILD)/objects/%.bpf.o: %.bpf.c $(BUILD)/flags
	@mkdir -p $(@D)
	@echo "  BPF   $<"
	@$(CLANG) $(BPF_FLAGS) -O2 -g -fdebug-prefix-map=$(CURDIR)=. $(WARNINGS) -MMD -MP -c $< -o $@

$(BUILD)/objects/daemon/ports/xdp/steering.c.o: $(STEER_OBJECT)
$(BUILD)/objects/lib/xdp/flows.c.o: $(FLOWS_OBJECT)

# STAGES=DIR builds a user's own stages into two objects. DIR is checked before anything compiles.
OWN_STAGES := $(BUILD)/own_stages.h
OWN_LIST := $(BUILD)/objects/daemon/compile/stages/own_list.c.o
OWN_FLAGS := $(if $(STAGES),-DOWN_STAGES_PATH='"$(OWN_STAGES)"')
$(OWN_LIST) $(BUILD)/objects/kernels/worker/worker_kernel.cu.o: $(OWN_STAGES)
$(OWN_LIST): SOURCE_FLAGS += $(OWN_FLAGS) -Wc++-compat
$(BUILD)/objects/kernels/worker/worker_kernel.cu.o: NVCC_FLAGS += $(OWN_FLAGS)
$(BUILD)/flags: | $(OWN_STAGES)
LIBRARIES += -lm

$(OWN_STAGES): FORCE
	@mkdir -p $(@D)
	@scripts/own-stages '$(subst ','\'',$(STAGES))' >$@.new
	@cmp -s $@.new $@ && rm $@.new || mv $@.new $@

# This test brings a list of its own, and leaves out the kernels to keep the GPU bundle small.
$(BUILD)/tests/test_own_stages: $(BUILD)/objects/daemon/engine/without_cuda.c.o
$(BUILD)/tests/test_own_stages: LINK = $(CC) $(CFLAGS) $(SANITIZERS) $(LDFLAGS) -o $@ \
    $(filter-out $(OWN_LIST) %.cu.o $(BUILD)/objects/daemon/engine/cuda/%,$^) $(LIBRARIES)

# DPDK's flags choose an instruction set and force a header, so only its own folder gets them.
$(BUILD)/objects/daemon/ports/dpdk/% tidy/daemon/ports/dpdk/%: SOURCE_FLAGS += \
    $(patsubst -I%,-isystem %,$(shell pkg-config --cflags libdpdk))
LIBRARIES += $(shell pkg-config --libs libdpdk)

# scripts/lint runs these, with CLANG_TIDY set. The analyser gives up on a function after so many
# steps. Its own default, 225000, takes over twice as long, mostly in more laps of the same loops.
ANALYSER_STEPS ?= 75000
TIDY_FLAGS = -Xclang -analyzer-config -Xclang max-nodes=$(ANALYSER_STEPS)
TIDY_C := $(filter-out $(if $(NVCC),,$(CUDA_SOURCES)),$(shell find daemon lib tools tests -name '*.c'))
tidy: $(addprefix tidy/,$(TIDY_C) kernels/steer/steer.bpf.c $(if $(NVCC),$(CUDA_KERNELS)))

tidy/%.bpf.c: FORCE
	@$(CLANG_TIDY) --quiet $*.bpf.c -- $(BPF_FLAGS)

# The analyser loses track of the fact that a packet which reaches the ordered stages has a pipeline.
tidy/tests/unit/support/solo.c: TIDY_CHECKS = --checks=-clang-analyzer-security.ArrayBound

tidy/%.c: FORCE
	@$(CLANG_TIDY) --quiet $(TIDY_CHECKS) $*.c -- $(SOURCE_FLAGS) $(TIDY_FLAGS)

# The analyser does not know that threadIdx is less than the block's size. The kernels are C,
# which may mix enums.
tidy/%.cu: FORCE
	@$(CLANG_TIDY) --quiet --checks=-clang-analyzer-security.ArrayBound $*.cu -- \
	    -xcuda -std=c++20 -I. -Iinclude --cuda-path=$(CUDA_HOME) --cuda-host-only \
	    --cuda-gpu-arch=sm_90 -Wno-unknown-cuda-version -Wno-deprecated-enum-enum-conversion \
	    -Wno-deprecated-anon-enum-enum-conversion -Wno-deprecated-enum-compare-conditional $(TIDY_FLAGS)

-include $(shell find $(BUILD)/objects -name '*.d' 2>/dev/null)

# What the benchmark measures the peers with.
PEER_PROGRAMS := $(BUILD)/tests/hyperscan-rate $(BUILD)/tests/live-rate
programs: $(PEER_PROGRAMS)
benchmark-programs: $(BUILD)/gpuwire $(PEER_PROGRAMS)
$(PEER_PROGRAMS): $(BUILD)/tests/%-rate: $(BUILD)/objects/tests/peers/%_rate.c.o \
    $(filter $(BUILD)/objects/daemon/base/% $(BUILD)/objects/daemon/pcapfile/%,$(OBJECTS)) \
    $(BUILD)/objects/lib/error.c.o $(BUILD)/objects/lib/region.c.o $(BUILD)/objects/lib/threads.c.o
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(CC) $(CFLAGS) $(SANITIZERS) $(LDFLAGS) -o $@ $^ -pthread -Wl,--as-needed \
	    $(shell pkg-config --libs libhs libxdp libbpf libsystemd jansson zlib libpcap)

# Features with targets of their own.
include $(wildcard make/*.mk)
