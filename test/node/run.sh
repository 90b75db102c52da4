#!/usr/bin/env bash
# Runs the real-node tests, passing its arguments on to `go test`. Needs root and Linux.
# With RIG_KEEP=1 each machine's disk, logs included, is left in the temporary folder.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ $(uname -s) != Linux || $EUID != 0 ]]; then
	echo "$0: the real-node tests create namespaces, which needs root on Linux" >&2
	exit 1
fi
export PATH=$PATH:/usr/sbin:/sbin

test/node/packages.sh
RIG_KUBE_BIN=$(test/assets.sh)
RIG_COREDNS=$(test/conda.sh coredns=1.8.4 coredns)

build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
RIG_HOLDFAST=$build/holdfast
CGO_ENABLED=0 go build -trimpath -o "$RIG_HOLDFAST" ./cmd/holdfast

export RIG_COREDNS RIG_KUBE_BIN RIG_HOLDFAST
go test -tags node -count=1 -timeout=15m -v ./test/node "$@"
