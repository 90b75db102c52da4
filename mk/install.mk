.PHONY: test-install test-doom test-rig

# Needs root, and a host on which the rig can run systemd. RUN=DaemonSet picks one test.
test-install:
	test/node/packages.sh buildah
	test/node/run.sh -tags node,install -timeout 40m -run '^TestInstall$(RUN)' $(TESTFLAGS)

# The same needs. RUN=/tokens picks one way of dooming a node.
test-doom:
	test/node/run.sh -tags node,install -timeout 60m -parallel 3 -run '^TestGuaranteeCheckIsTrue$(RUN)' $(TESTFLAGS)

# The control, a stock node with no Holdfast. Run it after a change to the rig. Needs root.
test-rig:
	test/node/run.sh -tags node,install -run '^TestWithoutHoldfast$$' $(TESTFLAGS)
