SOAK ?= 10m

.PHONY: test-faults soak

# Needs root. The private mount namespace takes the FUSE mounts with it, however the tests end.
test-faults:
	test/assets.sh >/dev/null
	command -v fusermount3 >/dev/null || { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends fuse3; }
	unshare --mount $(GO) test -tags faults -run '^TestFault' -count=1 -p 1 -timeout 40m $(TESTFLAGS) ./test/faultfs ./test/integration

soak:
	test/assets.sh >/dev/null
	$(GO) test -tags faults -run '^TestSoak$$' -count=1 -timeout 0 -v $(TESTFLAGS) ./test/integration -soak $(SOAK)
