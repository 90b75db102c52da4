.PHONY: test-site

# Needs root. RUN=Split picks one test, and RUN=/nftables one proxy mode. The sites mostly wait, so six run at once.
test-site:
	test/node/run.sh -tags node,site -timeout 30m -parallel 6 -run '^TestSite$(RUN)' $(TESTFLAGS)
