package integration

import (
	"flag"
	"math/rand/v2"
	"testing"
)

var seed = flag.Uint64("seed", 1, "seed of the property and differential tests")

// dice makes the seeded choices of one test.
type dice struct{ *rand.Rand }

func newDice(t *testing.T, stream uint64) dice {
	t.Logf("-seed=%d", *seed)
	return dice{rand.New(rand.NewPCG(*seed, stream))}
}

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }
