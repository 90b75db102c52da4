#!/usr/bin/env bash
# Fetches the programs that the tests run, and prints the one folder that holds them.
#
#   test/assets.sh [VERSION]     Kubernetes VERSION (default 1.34.3), etcd and etcdutl
#   test/assets.sh newest        the same for the release that test/newest/go.mod pins, built from source
#   test/assets.sh --tool NAME   prints the path of etcd, etcdutl, golangci-lint or helm
#
# Everything goes under HOLDFAST_ASSETS (default .assets). Kubernetes comes from
# KUBEBUILDER_ASSETS if that is set, else from conda-forge, else from setup-envtest.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
assets=${HOLDFAST_ASSETS:-$root/.assets}
setup_envtest=sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3
helm=kubernetes-helm=4.2.0

die() {
	echo "test/assets.sh: $*" >&2
	exit 1
}

# Builds a tool that test/tools/go.mod pins. Packaged etcd releases are too old for streamed lists.
build_tool() {
	local package
	case $1 in
	etcd) package=go.etcd.io/etcd/server/v3 ;;
	etcdutl) package=go.etcd.io/etcd/etcdutl/v3 ;;
	golangci-lint) package=github.com/golangci/golangci-lint/v2/cmd/golangci-lint ;;
	*) die "unknown tool $1" ;;
	esac
	[[ -x $assets/bin/$1 ]] && return
	echo "building $1" >&2
	CGO_ENABLED=0 go -C "$root/test/tools" build -o "$assets/bin/$1" "$package"
}

# Builds the release that test/newest/go.mod pins, which nobody packages yet, and prints its folder.
build_kubernetes() {
	local version major minor
	version=$(go -C "$root/test/newest" list -m -f '{{.Version}}' k8s.io/kubernetes) || return
	local prefix=$assets/source-$version stamp=k8s.io/component-base/version
	if [[ ! -e $prefix/.complete ]]; then
		echo "building Kubernetes $version, which takes about 20 CPU minutes" >&2
		IFS=. read -r major minor _ <<<"${version#v}"
		CGO_ENABLED=0 go -C "$root/test/newest" build -trimpath -o "$prefix/" \
			-ldflags "-s -w -X $stamp.gitVersion=$version -X $stamp.gitMajor=$major -X $stamp.gitMinor=$minor" tool || return
		touch "$prefix/.complete"
	fi
	echo "$prefix"
}

# Prints a folder that holds kube-apiserver and kubectl.
fetch_kubernetes() {
	local prefix=$assets/conda-$1
	if [[ -n ${KUBEBUILDER_ASSETS:-} ]]; then
		(cd "$KUBEBUILDER_ASSETS" && pwd)
	elif [[ $1 == newest ]]; then
		build_kubernetes
	elif [[ -e $prefix/.complete ]]; then
		echo "$prefix/bin"
	elif command -v micromamba >/dev/null; then
		echo "fetching Kubernetes $1 from conda-forge" >&2
		rm -rf "$prefix"
		micromamba create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge \
			"kubernetes-server=$1" "kubernetes-node=$1" "kubernetes-client=$1" >&2 || return
		touch "$prefix/.complete"
		echo "$prefix/bin"
	else
		# setup-envtest has one build of each minor release, not of each patch.
		echo "fetching Kubernetes ${1%.*} with setup-envtest" >&2
		go run "$setup_envtest" use "${1%.*}.x" --bin-dir "$assets/envtest" -p path
	fi
}

# Leaves a right link alone: another test run may be starting the program.
link() {
	[[ $(readlink "$2") == "$1" ]] || ln -sfn "$1" "$2"
}

mkdir -p "$assets/bin"
assets=$(cd "$assets" && pwd)
# `go test ./...` runs several packages, and so several copies of this script, at once.
if command -v flock >/dev/null; then
	exec 9>"$assets/.lock"
	flock 9
fi

if [[ ${1:-} == --tool && ${2:-} == helm ]]; then
	# HELM names another one, such as Helm 3.
	if [[ -n ${HELM:-} ]]; then
		command -v "$HELM" || die "HELM: there is no $HELM"
	else
		"$root/test/conda.sh" "$helm" helm
	fi
	exit
elif [[ ${1:-} == --tool ]]; then
	build_tool "${2:?--tool needs a name}"
	echo "$assets/bin/$2"
	exit
fi

version=${1:-1.34.3}
source_dir=$(fetch_kubernetes "$version") ||
	die "cannot get Kubernetes $version: install micromamba, or point KUBEBUILDER_ASSETS at kube-apiserver and kubectl"
out=$assets/kubernetes-$version
[[ -n ${KUBEBUILDER_ASSETS:-} ]] && out=$assets/kubernetes-own
mkdir -p "$out"

for name in kube-apiserver kubectl; do
	[[ -x $source_dir/$name ]] || die "$source_dir has no $name"
done
for name in kube-apiserver kubectl kubelet kube-proxy kubeadm kube-controller-manager kube-scheduler; do
	if [[ -x $source_dir/$name ]]; then
		link "$source_dir/$name" "$out/$name"
	else
		rm -f "$out/$name"
	fi
done
for name in etcd etcdutl; do
	build_tool "$name"
	link "$assets/bin/$name" "$out/$name"
done
echo "$out"
