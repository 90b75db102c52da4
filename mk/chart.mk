.PHONY: chart lint-chart

chart:
	deploy/chart-files.sh deploy/chart/files

lint-chart:
	fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && deploy/chart-files.sh "$$fresh" && \
		{ diff -ru deploy/chart/files "$$fresh" || { echo "deploy/chart/files is out of date: run make chart" >&2; exit 1; }; }
	helm=$$(test/assets.sh --tool helm) && "$$helm" lint --strict deploy/chart --values test/chart-values.yaml
