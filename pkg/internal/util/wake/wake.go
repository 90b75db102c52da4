// Package wake tells a goroutine that there is work, without waiting for it. A signal carries no data, so the
// receiver must look for the work itself.
package wake

// Signal is a channel that coalesces: any number of sends between two receives wake the receiver once.
type Signal chan struct{}

// New returns a Signal that has not been sent.
func New() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
