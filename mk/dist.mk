PREFIX ?= /usr/local
NFPM_VERSION := v2.48.0
NFPM := $(or $(HOLDFAST_ASSETS),$(CURDIR)/.assets)/bin/nfpm-$(NFPM_VERSION)/nfpm
DIST_ARCHES ?= amd64 arm64 armv7

.PHONY: install dist test-dist lint-deploy

install: build
	install -D -m 0755 bin/holdfast "$(DESTDIR)$(PREFIX)/bin/holdfast"

$(NFPM):
	CGO_ENABLED=0 GOBIN="$(dir $@)" $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

dist: build $(NFPM)
	rm -rf dist && mkdir dist
	for shell in bash zsh fish; do bin/holdfast completion $$shell >bin/completion.$$shell || exit; done
	for arch in $(DIST_ARCHES); do \
		export PACKAGE_BINARY=dist/holdfast-linux-$$arch PACKAGE_VERSION=$(VERSION) PACKAGE_ARCH=$$(echo $$arch | sed s/v7/7/); \
		GOOS=linux GOARCH=$${arch%v7} GOARM=7 $(BUILD) -o $$PACKAGE_BINARY ./cmd/holdfast || exit; \
		for format in deb rpm; do "$(NFPM)" package -f deploy/packages/nfpm.yaml -p $$format -t dist || exit; done; \
	done
	helm=$$(test/assets.sh --tool helm) && \
		"$$helm" package deploy/chart --destination dist --version $(VERSION:v%=%) --app-version $(VERSION)
	cd dist && sha256sum holdfast* >SHA256SUMS

test-dist: dist
	test/dist.sh

lint-deploy: lint-chart
	promtool=$$(test/promtool.sh) && cd deploy/monitoring && \
		"$$promtool" check rules alerts.yaml && "$$promtool" test rules ../../test/alerts.yaml
