package install

import (
	"context"
	"time"
)

// poll repeats check until it passes. When ctx ends it returns the last failure, which tells the operator more than
// the bare timeout that apimachinery's wait package would return.
func poll(ctx context.Context, check func(context.Context) error) error {
	var last error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		// An attempt that the deadline cut short says less than the one before it.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return last
		case <-time.After(500 * time.Millisecond):
		}
	}
}
