# Only the race detector needs cgo. With it off, the tools, the tests and the lab share one build cache.
export CGO_ENABLED = 0

AS_ROOT = hack/as-root.sh
# A test that makes a mount namespace would otherwise keep another package's loop device mounted.
UNIT_TESTS = -exec 'unshare --mount' $$(go list ./... | grep -v /test/chart)

.DEFAULT_GOAL := help
.PHONY: help build demo test ci lint deps image dist manifests test-race test-chart test-packages test-lab test-lab-long test-kubernetes test-conformance test-quickstart test-faults test-durability test-pair test-upgrade test-ceph bench clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build both programs into bin/
	hack/build.sh bin

demo: build ## Take a volume through its whole life on the mock array
	$(AS_ROOT) bin/csi-driver selftest

test: ## Run the unit tests and csi-sanity (as root, for loop devices)
	hack/deps.sh unit
	$(AS_ROOT) go test $(UNIT_TESTS)

ci: ## All that CI runs: test, lint, test-chart, test-race and test-lab
	MAKE='$(MAKE)' hack/ci.sh

deps: ## Install the Debian or Ubuntu packages that CI needs
	hack/deps.sh unit lint lab

lint: ## Run gofmt, golangci-lint, go vet and shellcheck
	hack/deps.sh lint
	hack/lint.sh

test-race: ## Run the unit tests and csi-sanity under the race detector
	hack/deps.sh unit lint
	@# These repeat other tests' calls many times over, which takes minutes here. make test runs them.
	$(AS_ROOT) env CGO_ENABLED=1 go test -race -timeout 20m -skip '^Test(Cost|EachSwitchAlone|InterruptedLife|AKillAtAnyMoment)' $(UNIT_TESTS)

test-chart: ## Test the chart and its alerts, with helm and promtool
	$(AS_ROOT) go test ./test/chart

test-packages: ## Install, upgrade and remove the agent's .deb and .rpm, in a directory
	hack/deps.sh packages
	$(AS_ROOT) go test -tags packages -count=1 ./test/packages

test-lab: ## Test against real iSCSI in virtual machines
	hack/deps.sh unit lab
	$(AS_ROOT) go test -tags lab -count=1 -timeout 50m -v ./test/e2e

test-lab-long: ## Run test-lab with the cases that take too long for CI
	hack/deps.sh unit lab
	$(AS_ROOT) go test -tags lab,long -count=1 -timeout 90m -v ./test/e2e

test-kubernetes: ## Test the chart on a real cluster in virtual machines
	hack/deps.sh unit lab image backups
	$(AS_ROOT) go test -tags kubernetes -count=1 -timeout 5h -v ./test/kubernetes

test-conformance: ## Go on with Kubernetes' own storage suite; BUDGET=30m or FOCUS=subPath runs a part
	hack/deps.sh unit lab image
	$(AS_ROOT) go test -tags kubernetes,conformance -count=1 -timeout 0 -v ./test/kubernetes -run TestConformance \
		-budget '$(or $(BUDGET),0)' -focus '$(value FOCUS)' $(CONFORMANCE_FLAGS)

test-quickstart: ## Run the quick start's commands on Debian 13 machines, and reboot them under a writer
	hack/deps.sh unit lab image ssh
	$(AS_ROOT) go test -tags kubernetes -count=1 -timeout 90m -v ./test/quickstart

test-faults: ## Run the fault-injection tests
	hack/deps.sh unit lab
	$(AS_ROOT) go test -tags faults -count=1 -timeout 150m -v ./test/faults

test-durability: ## Prove that each kind of pool keeps what it acknowledges, in virtual machines
	hack/deps.sh unit lab
	$(AS_ROOT) go test -tags faults -count=1 -timeout 60m -v ./test/faults/durability

test-pair: ## Break an array of two hosts under a writer, in virtual machines
	hack/deps.sh unit lab
	$(AS_ROOT) go test -tags pair -count=1 -timeout 3h -v ./test/pair

test-upgrade: ## Replace the first release with this checkout, under I/O in virtual machines
	hack/deps.sh unit lab
	$(AS_ROOT) go test -tags upgrade -count=1 -timeout 30m -v ./test/upgrade

test-ceph: ## Test against a real Ceph iSCSI gateway in virtual machines
	hack/deps.sh unit lab
	$(AS_ROOT) go test -tags ceph -count=1 -timeout 60m -v ./test/ceph

bench: ## Measure speed and scale, in virtual machines too; BENCH=Lab/Stage picks some
	hack/deps.sh unit lab
	hack/bench.sh '$(BENCH)'

image: ## Build the driver's image into dist/lunar-image.tar, without a registry
	hack/deps.sh image
	$(AS_ROOT) hack/image.sh

dist: ## Build the archives, the chart, the agent's packages, and checksums into dist/
	hack/dist.sh

manifests: ## Render the chart into deploy/kubernetes/manifests
	hack/manifests.sh

clean: ## Remove bin/ and dist/
	rm -rf bin dist
