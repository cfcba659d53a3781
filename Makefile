# SPDX-License-Identifier: GPL-2.0
#
# The commands of the project; `make help` lists them. Kbuild describes the module itself.

# What a user supplies reaches the scripts through the environment, and is never expanded.
inputs := BETWEEN BINDGEN CMD CROSS_COMPILE DIR INSTALL_MOD_PATH JOBS KDIR KERNEL MIRROR MODULE ONLY PACKAGES \
	PROFILE RDMA_CORE ROUNDS RUSTC SEEDS TEST TIME VECTORS
given := $(foreach name,$(.VARIABLES),$(if $(findstring command,$(origin $(name))),$(name)))
$(foreach name,$(inputs) $(filter-out $(inputs),$(given)),$(eval override export $(name) := $$(value $(name))))
MAKEOVERRIDES :=

# Many environments set ARCH, ENV or TIMEOUT for something else, so these count only on the command line.
any-arch := $(value ARCH)
override export VM_ARCH := $(if $(filter ARCH,$(given)),$(any-arch))
override export ARCH := $(VM_ARCH)
run shell: override ARCH := $(any-arch)
option = $(if $(filter $1,$(given)),$2 "$$$1")
run-options := $(call option,SHARE,--share) $(call option,ENV,--env) $(call option,CPUS,--cpus) \
	$(call option,MEMORY,--memory) $(call option,HOSTS,--hosts) $(call option,MTU,--mtu) \
	$(call option,NETWORK,--network) $(call option,PARAMS,--params) $(call option,STRICT,--strict) \
	$(call option,CARD,--card) $(call option,FAULTS,--faults) $(call option,FAULTS_FILE,--faults-file) \
	$(call option,TIMEOUT,--timeout) $(call option,ARTIFACTS,--artifacts) $(call option,PCAP,--pcap) \
	$(call option,PROVIDER,--provider)

in-root := scripts/in-root
kernel := "$$(scripts/kernel-name)"
vectors := $(if $(VECTORS),--bind "$$VECTORS" /mnt/vectors.tsv)

.NOTPARALLEL:
.PHONY: module install uninstall clean help demo shell run test test-all test-debug test-host \
	test-kernels lint soak soak-teardown soak-differential fuzz bench deb provider doc rust-analyzer

module: ## Build rust_rxe.ko for the running kernel, or for KDIR=<prepared tree>
	@scripts/native build

rust_rxe.ko:
	@scripts/native build

install: rust_rxe.ko ## Install it, under INSTALL_MOD_PATH if that is set
	@scripts/native install

uninstall: ## Remove it again
	@scripts/native uninstall

demo: ## Set everything up, boot a virtual machine, and move data between two hosts
	@scripts/setup vm
	@scripts/vm-module $(kernel)
	@$(in-root) scripts/vm --kernel $(kernel) --timeout 600 -- scripts/two-hosts scripts/demo

shell: ## Open a shell in that machine; takes the variables of `run`
	@exec scripts/run --terminal $(run-options)

run: ## Run CMD='...' there, in your folder DIR, with Debian's PACKAGES='...'; `scripts/run --help` has more
	@exec scripts/run $(run-options)

test: ## Run the linters, the host tests and the in-VM tests; TEST=<name> picks in-VM tests
test-all: ## The same, with the long runs and the full cross-products
test test-all:
	@scripts/setup demo vm test deb
	@! $(in-root) scripts/check --kernel $(kernel) needs-others $@ "$$TEST" || scripts/setup vm others
	@scripts/vm-module $(kernel)
ifeq ($(TEST),)
	@[ $(kernel) = stock ] || MODULE= scripts/vm-module stock
	@$(in-root) scripts/check lint
	@$(in-root) $(vectors) scripts/check cargo $(if $(VECTORS),/mnt/vectors.tsv)
	@[ $@ = test ] || $(in-root) tools/sim/plant-faults
	@[ $@ = test ] || $(in-root) tools/ordering/weaken
	@$(in-root) --admin scripts/check commands $@
endif
	@$(in-root) scripts/check --kernel $(kernel) vm $@ "$$TEST"
ifeq ($(TEST),)
	@$(in-root) scripts/check --kernel $(kernel) vm $(@:test%=four-cpus%)
	@scripts/test-kernels --quick
	@$(in-root) scripts/bench --only cost
endif

test-kernels: ## Run the in-VM tests on each kernel and architecture, or on ONLY='...', JOBS=<count> at once
	@scripts/test-kernels

test-debug: ## Run in-VM tests on a kernel with KASAN, lockdep, kmemleak and fault injection
	@scripts/setup demo test debug
	@scripts/vm-module debug
	@$(in-root) scripts/check vm $@ "$$TEST"

test-host: ## Run only the Rust tests that need no kernel; VECTORS=<file> adds captured frames
	@scripts/setup demo test
	@$(in-root) $(vectors) scripts/check cargo $(if $(VECTORS),/mnt/vectors.tsv)

lint: ## Run rustfmt, clippy, shellcheck, ruff and mypy, and check that imports go one way
	@scripts/setup demo test
	@$(in-root) scripts/check lint

soak: ## Run the simulator over a million seeds and 250,000 of XRC, or SEEDS=<count> of each
	@scripts/setup demo test
	@$(in-root) env -C tools cargo run --locked --release -p sim --bin soak -- $(if $(SEEDS),"$$SEEDS")
	@$(in-root) env -C tools cargo run --locked --release -p sim --bin soak -- $(if $(SEEDS),"$$SEEDS",250000) 1099511627776

soak-teardown: ## Race teardown against itself and against creation for 1,000 rounds, in the VM
	@scripts/setup demo vm test
	@scripts/vm-module $(kernel)
	@$(in-root) scripts/check --kernel $(kernel) vm $@

soak-differential: ## Compare with the C driver on 20,000 programs, or SEEDS=<count> or <first>-<last>
	@scripts/setup demo vm test
	@scripts/vm-module $(kernel)
	@$(in-root) scripts/check --kernel $(kernel) vm $@ "" "$$SEEDS"

fuzz: ## Run each fuzz target for ten minutes, or TIME=<seconds>
	@scripts/setup demo test
	@$(in-root) tools/fuzz/run $(if $(TIME),"$$TIME")

bench: ## Measure against the C driver; ONLY='cost core ...', ROUNDS=<count>, PROFILE=1, or BETWEEN='root@a root@b'
ifneq ($(BETWEEN),)
	@set -f; PYTHONPATH=tools:tools/tests/vm python3 -B -m bench.hosts $(if $(ROUNDS),--rounds "$$ROUNDS") -- $$BETWEEN
else
	@scripts/setup demo bench
	@scripts/vm-module stock
	@$(in-root) scripts/bench --only "$$ONLY" $(if $(ROUNDS),--rounds "$$ROUNDS") $(if $(PROFILE),--profile)
endif

deb: ## Build the DKMS package in results
	@scripts/setup deb
	@$(in-root) scripts/build-deb results

provider: ## Build our verbs provider and its package in results; or only the first, here, for RDMA_CORE=<build folder>
ifneq ($(RDMA_CORE),)
	@scripts/build-provider results/provider
else
	@scripts/setup demo provider deb
	@$(in-root) scripts/build-provider results/provider
	@$(in-root) scripts/build-provider-deb results
endif

doc: ## Build the module's rustdoc in results/doc
	@scripts/setup demo
	@$(in-root) scripts/build-doc

rust-analyzer: ## Write rust-project.json, for the running kernel or for KDIR
	@scripts/native rust-analyzer

clean: ## Remove what was built in the checkout
	rm -rf results rust_rxe.ko rust-project.json

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 19
