// Package freebind listens on an address that the node may not have yet, as before DHCP has answered.
package freebind

import (
	"context"
	"net"
)

// Listen opens a TCP listener, which gets connections once the node has the address.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	return (&net.ListenConfig{Control: allowAbsentAddress}).Listen(ctx, "tcp", address)
}
