VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
ARCH := $(subst x86_64,amd64,$(subst aarch64,arm64,$(shell uname -m)))
TARGET := $(subst amd64,x86_64,$(subst arm64,aarch64,$(ARCH)))-unknown-linux-gnu
BUILD := $(or $(CARGO_TARGET_DIR),target)
BINARY := $(BUILD)/$(TARGET)/release/nodeconfig
IMAGE ?= localhost/nodeconfig:$(VERSION)
ARCHIVE := $(BUILD)/nodeconfig-image.tar
PLATFORMS := amd64 arm64 windows
PROGRAM_amd64 := $(BUILD)/x86_64-unknown-linux-gnu/release/nodeconfig
PROGRAM_arm64 := $(BUILD)/aarch64-unknown-linux-gnu/release/nodeconfig
PROGRAM_windows := $(BUILD)/x86_64-pc-windows-gnu/release/nodeconfig.exe
PROGRAMS := $(or $(CARGO_HOME),$(HOME)/.cargo)/bin
LAB := tests/lab/lab
LAB_TEST := tests/lab/with-lab cargo test --locked --test lab -- --test-threads=1
# Minutes more to build, which only the long simulations win back.
OPTIMIZED := --config profile.test.package.nodeconfig.opt-level=1
LAST_RELEASE := 1077ca5
RELEASED := $(abspath $(BUILD)/release-$(LAST_RELEASE))

export NODECONFIG_BINARY := $(abspath $(BINARY))
export NODECONFIG_ARCHIVE := $(abspath $(ARCHIVE))
export NODECONFIG_WINDOWS := $(abspath $(BUILD)/x86_64-pc-windows-gnu/debug)
export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER := $(abspath tests/windows/wine)

.PHONY: help demo picture down test test-all programs unit lab-test install-test windows-test powershell-test windows-programs faults checks histories names values upgrade-test fuzz bench bench-fleet lint binary cli exe image images push manifests install-file compiler
.NOTPARALLEL:

help: ## List the tasks
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(firstword $(MAKEFILE_LIST)) | expand -t 14

demo: image windows-programs ## Start a cluster, migrate its Linux and Windows nodes, and roll a NodeConfig out
	@tests/lab/demo

picture: binary ## Draw the README's picture anew on that cluster
	@tests/lab/picture

down: ## Remove that cluster
	$(LAB) down

# The simulated nodes mostly wait, so the unit tests run beside them. A guest that is starved misses its deadlines.
test: programs ## Run the quick tests: all that need no guest, and a change, a rollback and the guard on a real kubelet
	@nice $(MAKE) unit windows-test & $(LAB_TEST) controller:: windows::; lab=$$?; wait $$! && exit $$lab
	@$(LAB_TEST) a_value_that_a_flag_overrides the_guard_and_the_journal

test-all: unit windows-test powershell-test lab-test upgrade-test ## Run those, and every other test on real nodes

programs: image windows-programs
	cargo test --locked --no-run
	cargo test --locked --no-run --test lab

windows-programs: compiler
	scripts/windows-cargo test --no-run --test windows
	scripts/windows-cargo build --bins --example standin

windows-test: windows-programs ## Run nodeconfig.exe against Wine's service manager
	scripts/windows-cargo test --test windows

powershell-test: compiler ## Hold the reading and editing of start scripts to real PowerShell; SCRIPTS=n for more
	tests/windows/with-powershell cargo test --locked --test powershell

unit: compiler ## Run the tests that need no cluster
	cargo test --locked

lab-test: image windows-programs ## Run the lab's tests; ONLY=word and SKIP=word pick some
	@$(LAB_TEST) --skip at_length $(SKIP:%=--skip %) $(ONLY)

install-test: image ## Install with cargo from the packaged crate and from git, and change lab nodes with each
	@tests/lab/installed

faults: image ## Strike changes with faults, simulated and on lab nodes; RUN=n replays a lab run
	RUNS=10000 cargo test --locked $(OPTIMIZED) --lib campaign -- --nocapture
	@$(LAB_TEST) --nocapture faults::at_length

checks: image ## Make changes that harm pods, and 100 that do not, on lab nodes; CHANGES=n for fewer
	@$(LAB_TEST) --nocapture checks::at_length

histories: compiler ## Put the rollout logic through 10,000 seeded histories; SEED=n replays one
	HISTORIES=10000 cargo test --locked $(OPTIMIZED) --lib simulation -- --nocapture

names: image ## Hold validate to real kubelets on every gate and flag name
	@$(LAB_TEST) --nocapture names::at_length

values: image ## Hold validate and a node's preflight to real kubelets on generated configs
	@$(LAB_TEST) --nocapture differential::at_length

upgrade-test: image $(RELEASED)/target/nodeconfig-image.tar ## Upgrade a lab from the last release
	@NODECONFIG_RELEASED=$(RELEASED) $(LAB_TEST) upgrade::at_length

$(RELEASED)/target/nodeconfig-image.tar:
	mkdir -p $(RELEASED) && git archive $(LAST_RELEASE) | tar -xC $(RELEASED)
	$(MAKE) -C $(RELEASED) image CARGO_TARGET_DIR=target

fuzz: compiler ## Fuzz the parsers for ten minutes each; FUZZ_SECONDS=n for longer
	@tests/fuzz/run

bench: image ## Time a change beside a bare restart and Ansible, in a fresh lab
	@tests/lab/with-lab tests/bench/run

bench-fleet: binary ## Measure the controller with 500 and 5,000 nodes; SIZES='a b' for others
	scripts/linux-cargo $(TARGET) build --release --example fleet
	@tests/bench/fleet/run $(abspath $(BUILD)/$(TARGET)/release/examples/fleet) $(or $(SIZES),500 5000)

lint: compiler ## Check formatting, clippy, every platform, the scripts, the manifests and the alerts
	@scripts/lint

binary: compiler ## Build the static Linux binary; ARCH=arm64 or amd64 for another CPU
	scripts/linux-cargo $(TARGET) build --release

cli: binary ## Put that binary into Cargo's bin directory, also as a kubectl plugin
	install -D $(BINARY) $(PROGRAMS)/nodeconfig
	ln -sf nodeconfig $(PROGRAMS)/kubectl-nodeconfig

exe: compiler ## Build nodeconfig.exe for Windows
	scripts/windows-cargo build --release

image: binary ## Build this machine's container image, with no container engine; IMAGE=name:tag names it
	rm -rf $(BUILD)/image && install -D $(BINARY) $(BUILD)/image/nodeconfig
	scripts/pack-image $(BUILD)/image $(IMAGE) '["/nodeconfig"]' $(ARCHIVE) $(ARCH)

images: ## Build the amd64, arm64 and Windows images under one name; PLATFORMS='amd64 arm64' for fewer
	$(foreach it,$(or $(PLATFORMS),none),$(if $(PROGRAM_$(it)),,$(error PLATFORMS takes amd64, arm64 and windows, not $(it))))
	$(foreach it,$(sort $(PLATFORMS)),$(MAKE) $(if $(filter windows,$(it)),exe,binary ARCH=$(it)) &&) true
	scripts/pack-index $(IMAGE) $(BUILD)/nodeconfig-images.tar $(foreach it,$(sort $(PLATFORMS)),$(it)=$(PROGRAM_$(it)))

push: ## Push those as IMAGE=registry/name:tag, and write the one file that installs them
	@scripts/push '$(IMAGE)'
	@rm -f $(BUILD)/pushed $(BUILD)/install.yaml
	@$(MAKE) images
	scripts/push $(IMAGE) $(BUILD)/nodeconfig-images.tar >$(BUILD)/pushed
	scripts/manifests install "$$(cat $(BUILD)/pushed)" $(filter windows,$(PLATFORMS)) >$(BUILD)/install.yaml
	@echo "Pushed $$(cat $(BUILD)/pushed). To install it:"
	@echo "  kubectl apply --server-side -f $(BUILD)/install.yaml"

manifests: compiler ## Generate crds/ and docs/api.md from the Rust types, and the manifests in deploy/ from the chart
	mkdir -p $(BUILD) && cargo run --locked --quiet -- crds >$(BUILD)/crds.yaml && mv $(BUILD)/crds.yaml crds/nodeconfig.yaml
	@scripts/manifests write
	BLESS=1 cargo test --locked --quiet --test schema

install-file: ## Write everything that installs IMAGE into one file
	mkdir -p $(BUILD) && scripts/manifests install $(IMAGE) >$(BUILD)/install.yaml

compiler:
	@command -v cc >/dev/null || bash -c 'source scripts/tools.sh && need_packages gcc libc6-dev'
