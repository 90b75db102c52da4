#!/usr/bin/env bash
# Checks what `make dist` built, and that Holdfast serves a cached read offline
# when it is installed from the .deb, by `make install`, and by `go install`.
# The ARM binaries run the guarantees' tests under emulation.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

die() {
	echo "test/dist.sh: $*" >&2
	exit 1
}
for tool in dpkg rpm file qemu-aarch64 qemu-arm; do
	command -v $tool >/dev/null || die "install $tool"
done

passes() {
	"$1" version
	if ! HOLDFAST_BINARY=$1 go test -count=1 -v ./test/integration -run "$2" >"$scratch/log"; then
		cat "$scratch/log"
		die "$1 fails the tests"
	fi
	grep '^--- PASS' "$scratch/log" || die "no test ran against $1"
}

serves_offline() { passes "$1" '^TestDeletedMemberLeavesTheList$'; }

(cd dist && sha256sum --check --quiet SHA256SUMS)
while read -r arch machine deb rpm; do
	file "dist/holdfast-linux-$arch" | grep -q "$machine,.*statically linked" || die "the $arch binary is not static $machine"
	dpkg-deb --fsys-tarfile dist/holdfast_*_"$deb".deb | tar -xO ./usr/bin/holdfast | cmp - "dist/holdfast-linux-$arch"
	rpm -qlp dist/holdfast-*."$rpm".rpm | grep -x /usr/bin/holdfast >/dev/null || die "the $arch rpm has no binary"
done <<'END'
amd64 x86-64 amd64 x86_64
arm64 aarch64 arm64 aarch64
armv7 ARM armhf armv7hl
END

for emulated in aarch64:arm64 arm:armv7; do
	wrapper=$scratch/${emulated#*:}
	printf '#!/usr/bin/env bash\nexec %q %q "$@"\n' "qemu-${emulated%:*}" "$PWD/dist/holdfast-linux-${emulated#*:}" >"$wrapper"
	chmod +x "$wrapper"
	passes "$wrapper" '^Test(Guarantee.*|EveryFormatOpensWhole|ALongListIsTheSameHoweverItIsRead)$'
done

mkdir -p "$scratch/deb/var/lib/dpkg"
PATH=$PATH:/usr/sbin:/sbin dpkg --root "$scratch/deb" --log /dev/null --force-not-root --install dist/holdfast_*_"$(dpkg --print-architecture)".deb
bash -n "$scratch/deb/usr/share/bash-completion/completions/holdfast"
serves_offline "$scratch/deb/usr/bin/holdfast"

make install DESTDIR="$scratch/make" PREFIX=/usr
serves_offline "$scratch/make/usr/bin/holdfast"

# Go fetches the module with git, which is told to use this checkout's HEAD in place of the public URL.
module=github.com/holdfast-edge/holdfast
git init --quiet --bare --initial-branch main "$scratch/origin"
git push --quiet "$scratch/origin" HEAD:refs/heads/main
version=$(git rev-parse HEAD)
(
	cd "$scratch"
	proxy=$(go env GOPROXY)
	CGO_ENABLED=0 GOBIN=$scratch/go GOPRIVATE=$module GOPROXY=${proxy%,direct} GIT_ALLOW_PROTOCOL=file \
		GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$scratch/origin.insteadOf" GIT_CONFIG_VALUE_0=https://$module \
		go install -trimpath "$module/cmd/holdfast@$version"
)
serves_offline "$scratch/go/holdfast"
