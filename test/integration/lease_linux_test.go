package integration

import (
	"net/http"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLeaseOnABrokenDiskKeepsItsLeaderButGetsNoNewOne(t *testing.T) {
	t.Parallel()
	f, c, l := startLeading(t)
	f.awaitCommit()
	f.limitFiles(0)
	defer f.limitFiles(unix.RLIM_INFINITY)
	f.cut()
	l = leaseOf(f.claim(c, l, "a"))
	l = leaseOf(f.claim(c, l, "a"))
	f.claim(c, l, "b").wantRefused("cannot be stored")
	f.claim(c, leaseOf(c.get(f.lease())), "b").wantRefused("cannot be stored")

	f.limitFiles(unix.RLIM_INFINITY)
	eventually(t, func() error { return f.claim(c, leaseOf(c.get(f.lease())), "b").hasCode(http.StatusOK) })
	f.holdfast.Kill()
	f.boot()
	c.get(f.lease()).wantHolder("b")
}
