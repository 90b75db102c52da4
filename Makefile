GO ?= go
# The oldest API server that the integration tests run against.
OLD_KUBERNETES ?= 1.30.3
TESTFLAGS ?=
# The latest tag; without one, a version that sorts before any release.
VERSION ?= $(shell git describe --tags --dirty 2>/dev/null || echo v0.0.0-g$$(git rev-parse --short HEAD 2>/dev/null || echo 0))
LDFLAGS_RELEASE = $(or $(shell sh pkg/internal/app/version/ldflags.sh '$(VERSION)'),$(error cannot get the linker flags))
BUILD = CGO_ENABLED=0 $(GO) build -trimpath -ldflags '$(LDFLAGS_RELEASE)'

.PHONY: build test test-old test-new test-node lint demo

build:
	$(BUILD) -o bin/holdfast ./cmd/holdfast

# One package at a time: the tests hold Holdfast to time bounds, which a busy compiler would upset.
# The test cache cannot see that the tests build and run the binary, hence -count=1.
test:
	test/assets.sh >/dev/null
	$(GO) test -race $(TESTFLAGS) ./pkg/...
	$(GO) test -race -count=1 -p 1 -timeout 30m $(TESTFLAGS) ./test/...

# MutatingAdmissionPolicy, which TestTolerationPolicy applies, is newer than that API server.
test-old:
	KUBEBUILDER_ASSETS= test/assets.sh $(OLD_KUBERNETES) >/dev/null
	KUBEBUILDER_ASSETS= HOLDFAST_KUBERNETES=$(OLD_KUBERNETES) $(GO) test -race -count=1 -timeout 30m -skip '^TestTolerationPolicy$$' $(TESTFLAGS) ./test/integration/...

# Builds the newest Kubernetes from source the first time. Needs root, for the real nodes.
test-new: export KUBEBUILDER_ASSETS =
test-new: export HOLDFAST_KUBERNETES = newest
test-new:
	test/assets.sh newest >/dev/null
	$(GO) test -race -count=1 -timeout 30m $(TESTFLAGS) ./test/integration/...
	test/node/run.sh $(TESTFLAGS)
	$(MAKE) test-install RUN=WithAddons
	$(MAKE) test-doom
	$(MAKE) test-site RUN=/nftables

test-node:
	test/node/run.sh

# golangci-lint includes go vet's analyzers, as govet.
lint:
	linter=$$(test/assets.sh --tool golangci-lint) && "$$linter" run --build-tags node,faults,install,site ./... && \
		cd test/csi && "$$linter" run ./...

demo:
	$(GO) run ./test/demo

-include mk/*.mk
