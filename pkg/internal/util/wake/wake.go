// Package wake tells a goroutine that there is work, without waiting for it.
package wake

// Signal is received from once, however often it was sent in the meantime.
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
