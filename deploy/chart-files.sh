#!/usr/bin/env bash
# Writes the chart's manifests into FOLDER. The kustomize and plain files are their source: the
# chart's templates only load these, and set what the values choose. `make chart` runs this.
set -euo pipefail
out=$(realpath -m "${1:?usage: deploy/chart-files.sh FOLDER}")
cd "$(dirname "$0")/.."
kubectl=$(test/assets.sh)/kubectl

# Reads the content of the chart's file $1, which comes from $2.
write() { { echo "# Generated from $2 by make chart. Do not edit." && cat; } >"$out/$1"; }

mkdir -p "$out"
rm -f "$out"/*.yaml
for job in install uninstall; do
	"$kubectl" kustomize "deploy/daemonset/$job" | write "$job.yaml" "deploy/daemonset/$job"
done
while read -r name source; do
	write "$name" "$source" <"$source"
done <<'END'
cachepolicy-crd.yaml config/cachepolicy/crd.yaml
cachepolicy-rbac.yaml config/cachepolicy/rbac.yaml
site-rbac.yaml config/site/rbac.yaml
toleration-policy.yaml deploy/tolerations/policy-v1.yaml
alerts.yaml deploy/monitoring/alerts.yaml
END
cp deploy/monitoring/dashboard.json "$out"
