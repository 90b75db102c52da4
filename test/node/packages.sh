#!/usr/bin/env bash
# Installs the Debian packages that the real-node rig lacks and any that are named, and starts none of their services.
set -euo pipefail

missing=()
for package in busybox-static conntrack containerd containernetworking-plugins iproute2 iptables netbase nftables runc systemd util-linux "$@"; do
	[[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

# Packages ask this script whether they may start a service; 101 means no.
policy=/usr/sbin/policy-rc.d
if [[ ! -e $policy ]]; then
	trap 'rm -f "$policy"' EXIT
	printf '#!/bin/sh\nexit 101\n' >"$policy"
	chmod +x "$policy"
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
