#!/usr/bin/env bash
# Builds the Dockerfile with buildah and no registry: the builder image is made of busybox and the local Go.
# Usage: image.sh FOLDER VERSION... writes localhost/holdfast:VERSION to FOLDER/VERSION.tar. Needs root.
set -euo pipefail
out=$(realpath "$1")
shift
cd "$(dirname "$0")/../.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# The namespaces keep buildah off the network, and take its mounts with them.
buildah() {
	TMPDIR=$work unshare --mount --net buildah --root "$work/storage" --runroot "$work/run" --storage-driver overlay "$@"
}

mkdir -p "$work"/root/{bin,tmp,usr/local}
cp /bin/busybox "$work/root/bin/sh"
cp -aL "$(go env GOROOT)" "$work/root/usr/local/go"
cat >"$work/root/Dockerfile" <<'END'
FROM scratch
COPY . /
ENV PATH=/usr/local/go/bin:/bin GOPROXY=off GOMODCACHE=/host/modules GOCACHE=/host/cache
END
buildah build --quiet --isolation chroot --tag localhost/builder "$work/root" >/dev/null

go list -deps ./cmd/holdfast >/dev/null # Downloads the modules that are missing.
for version; do
	buildah build --quiet --isolation chroot --pull-never --build-arg BUILDER=localhost/builder --build-arg "VERSION=$version" \
		--volume "$(go env GOMODCACHE):/host/modules:ro" --volume "$(go env GOCACHE):/host/cache" \
		--tag "localhost/holdfast:$version" . >/dev/null
	buildah push --quiet "localhost/holdfast:$version" "docker-archive:$out/$version.tar:localhost/holdfast:$version"
done
