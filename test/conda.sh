#!/usr/bin/env bash
# Installs one conda-forge package under HOLDFAST_ASSETS (default .assets), and prints the path of one of its programs.
#
#   test/conda.sh PACKAGE=VERSION PROGRAM
set -euo pipefail

assets=${HOLDFAST_ASSETS:-$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.assets}
prefix=$assets/conda-${1/=/-}
if [[ ! -e $prefix/.complete ]]; then
	command -v micromamba >/dev/null || {
		echo "test/conda.sh: $2 comes from conda-forge; install micromamba" >&2
		exit 1
	}
	rm -rf "$prefix"
	micromamba create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "$1" >&2
	touch "$prefix/.complete"
fi
[[ -x $prefix/bin/$2 ]] || {
	echo "test/conda.sh: $1 has no $2" >&2
	exit 1
}
echo "$prefix/bin/$2"
