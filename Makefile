# Other versions than the defaults get a tools folder of their own: make test KUBERNETES=1.32 HELM=3
KUBERNETES := 1.34
HELM := 4
export TOOLS_DIR := $(CURDIR)/.tools/$(patsubst kubernetes-1.34-helm-4,env,kubernetes-$(KUBERNETES)-helm-$(HELM))
export PATH := $(TOOLS_DIR)/bin:$(CURDIR)/node_modules/.bin:$(PATH)
# make looks simple commands up in its own PATH, not the exported one, unless a shell runs them.
SHELL := /usr/bin/env bash
.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help tools deps build lint format docs typecheck test test-unit test-e2e test-heavy test-nodes image demo up simulate chaos bench clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

tools: ## Install Node, the control plane, kubectl and Helm into .tools; KUBERNETES=1.32|1.33 and HELM=3 pick older ones
	@hack/tools.sh "$(TOOLS_DIR)" "$(KUBERNETES)" "$(HELM)"

deps: tools node_modules/.package-lock.json

node_modules/.package-lock.json: package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund --loglevel=error

build: deps ## Bundle the executables into dist
	@node hack/bundle.mts

lint: deps ## Lint all code, tests too
	biome check --error-on-warnings .
	shellcheck --severity=warning .ci/run hack/*.sh e2e/harness/peer/*.sh e2e/real-nodes/rig/*.sh
	for script in e2e/stand-in/*; do perl -wc $$script || exit 1; done

format: deps ## Apply the formatter and safe lint fixes
	biome check --write .

docs: deps ## Rewrite the tables of docs/reference.md and docs/operations.md from the code
	@node hack/reference/main.ts

typecheck: deps ## Type-check the source
	tsc

test: lint typecheck build ## Lint, type check, unit tests and the main end-to-end scenarios
	vitest run --project unit
	vitest run --project e2e

test-unit: deps ## Unit tests, property tests and the simulation
	vitest run --project unit $(ARGS)

test-e2e: build ## Every end-to-end scenario; ARGS="imex" picks files
	vitest run --project e2e --project heavy $(ARGS)

test-heavy: build ## The scenarios that make test leaves out: installs, migrations, placement, much of the kubectl plugin, scale and a soak
	vitest run --project heavy $(ARGS)

test-nodes: ## Install the chart on three real kubelets (root)
	@reason=$$(e2e/real-nodes/rig/preflight.sh) || { echo "Real nodes cannot run here: $$reason." >&2; exit 1; }
	@$(MAKE) --no-print-directory build
	@hack/node-tools.sh
	vitest run --project nodes --no-file-parallelism --reporter verbose $(ARGS)

image: build ## Build the image; IMAGE, PLATFORMS, BASE_IMAGE and BUILDER adjust it
	@hack/image.sh

demo: build ## Form a domain on a local control plane, break it, delete it
	@exec node e2e/demo/demo.ts

up: build ## Keep the demo's cluster running until Ctrl-C
	@exec node e2e/demo/up.ts

simulate: deps ## More schedules of the simulation; ARGS="--schedules 100000 --seed 2"
	@exec node --min-semi-space-size=64 --import ./e2e/simulation/parse-once.ts e2e/simulation/main.ts $(ARGS)

chaos: build ## Seeded fault soak; ARGS="--faults 500 --seed 1"
	@exec node e2e/soak/main.ts $(ARGS)

bench: build ## Benchmark; with PEER_DIR, beside NVIDIA's programs
	@exec node e2e/bench/main.ts $(ARGS)

clean: ## Remove build output
	rm -rf dist .build
