#!/usr/bin/env bash
# Prints the path of promtool: the one on PATH, or else Debian's, unpacked under
# HOLDFAST_ASSETS (default .assets) so that no Prometheus service is installed.
set -euo pipefail

command -v promtool && exit
prefix=${HOLDFAST_ASSETS:-$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.assets}/debian-prometheus
if [[ ! -x $prefix/usr/bin/promtool ]]; then
	mkdir -p "$prefix"
	cd "$prefix"
	{ apt-get download -qq prometheus || { apt-get update -qq && apt-get download -qq prometheus; }; } >&2
	dpkg-deb --extract prometheus_*.deb .
	rm prometheus_*.deb
fi
echo "$prefix/usr/bin/promtool"
