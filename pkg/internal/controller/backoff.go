package controller

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// FirstRetry and MaxRetry bound the usual back-off.
	FirstRetry = 500 * time.Millisecond
	MaxRetry   = 5 * time.Minute
	// JitterFactor lengthens each delay by up to a half, so that the nodes of a fleet do not act in step.
	JitterFactor = 0.5
)

// Backoff returns delays that double from first to longest, with jitter.
func Backoff(first, longest time.Duration) wait.Backoff {
	return wait.Backoff{Duration: first, Factor: 2, Jitter: JitterFactor, Steps: math.MaxInt, Cap: longest}
}
