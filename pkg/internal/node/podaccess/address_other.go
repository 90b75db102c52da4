//go:build !linux

package podaccess

import (
	"errors"
	"net"
	"net/netip"
)

// AddAddress works only on Linux.
func AddAddress(netip.Addr) error { return errors.New("it needs Linux") }

// RemoveAddress has nothing to undo.
func RemoveAddress(netip.Addr) error { return nil }

func isOnThisNode(net.IP, []net.IP) bool { return false }
