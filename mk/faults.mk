SOAK ?= 10m
SOAKFLAGS ?=

# Needs root. The private mount namespace takes the FUSE mounts with it, however the tests end.
# The tests hold Holdfast to its one second for reaching the disk, which it misses if it and FUSE must wait for the CPU.
FAULT_TEST = nice -n -10 unshare --mount $(GO) test -tags faults -count=1 -p 1

.PHONY: fault-tools test-faults test-power-cut soak

fault-tools:
	test/assets.sh >/dev/null
	command -v fusermount3 >/dev/null || { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends fuse3; }

test-faults: fault-tools
	$(FAULT_TEST) -run '^TestFault' -timeout 40m $(TESTFLAGS) ./test/faultfs ./test/integration

# The part of test-faults that catches a missing fsync, short enough for CI.
test-power-cut: fault-tools
	$(FAULT_TEST) -run '^TestFaultPowerCut' $(TESTFLAGS) ./test/faultfs
	$(FAULT_TEST) -run '^TestFaultPowerCut(sLeaveTrueSnapshots|DuringTheFirstStart|DuringSalvage)$$/^all' $(TESTFLAGS) ./test/integration -power-cuts 8

soak:
	test/assets.sh >/dev/null
	$(GO) test -tags faults -run '^TestSoak$$' -count=1 -timeout 0 -v $(TESTFLAGS) ./test/integration -soak $(SOAK) $(SOAKFLAGS)
