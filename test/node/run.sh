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
RIG_KUBE_BIN=$(test/assets.sh "${HOLDFAST_KUBERNETES:-}")
coredns=$(test/conda.sh coredns=1.8.4 coredns)

build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
RIG_HOLDFAST=$build/holdfast RIG_ADDONS=$build
CGO_ENABLED=0 go build -trimpath -ldflags=-s -o "$build/" ./cmd/holdfast ./test/node/agent
CGO_ENABLED=0 go -C test/csi build -trimpath -ldflags=-s -o "$build/" ./driver tool
ln -s "$coredns" "$build/coredns"

export RIG_ADDONS RIG_KUBE_BIN RIG_HOLDFAST
go test -tags node -count=1 -timeout=15m -v ./test/node "$@"
