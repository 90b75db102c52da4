# The path of a yurthub binary, to measure it in the same run. That needs root.
YURTHUB ?=
BENCHFLAGS ?=

.PHONY: bench bench-node

bench: build
	test/assets.sh >/dev/null
	CGO_ENABLED=0 $(GO) build -trimpath -o bin/ ./test/bench ./test/bench/floor
	bin/bench -yurthub "$(YURTHUB)" $(BENCHFLAGS)

bench-node:
	test/node/run.sh -run '^$$' -bench Node -benchtime 1x -timeout 30m
