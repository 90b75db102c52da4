.PHONY: test-install

# Needs root, and a host on which the rig can run systemd. RUN=DaemonSet picks one test.
test-install:
	test/node/packages.sh buildah
	test/node/run.sh -tags node,install -timeout 40m -run '^TestInstall$(RUN)' $(TESTFLAGS)
