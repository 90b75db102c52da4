.PHONY: test-site

# Needs root. RUN=Split picks one test, and RUN=/nftables one proxy mode.
# Three sites run at once. With more on two cores, kube-proxy can take over a second to sync, which counts against the bounds.
test-site:
	test/node/run.sh -tags node,site -timeout 30m -parallel 3 -run '^TestSite$(RUN)' $(TESTFLAGS)
