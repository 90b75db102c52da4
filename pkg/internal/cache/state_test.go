package cache

import "testing"

func TestViewStateTransitions(t *testing.T) {
	var start viewState
	for name, c := range map[string]struct{ got, want viewState }{
		"a gap":                          {start.missed(20).missed(10), viewState{phase: behind, wanted: 20}},
		"a list that is too old":         {start.missed(20).relisted().reached(19), viewState{phase: behind, wanted: 20}},
		"a list that is new enough":      {start.missed(20).relisted().reached(20), start},
		"a gap while awaiting a list":    {start.relistRequired().missed(20), viewState{phase: needsRelist, wanted: 20}},
		"a relist that is too old":       {start.relistRequired().missed(20).relisted(), viewState{phase: behind, wanted: 20}},
		"a list of a synced view":        {start.relisted(), start},
		"a consistent read":              {start.missed(latestRV).wantingAtMost(20).reached(20), start},
		"room for an oversize one":       {start.tooLarge(9).missed(20).withRoom(), viewState{phase: behind, wanted: 20, oversize: true}},
		"an oversize one repaired":       {start.tooLarge(9).missed(20).withRoom().reached(20), start},
		"deletions from an oversize one": {start.tooLarge(9).shrunk(4).shrunk(7), viewState{oversize: true, awaitedRoom: 1}},
		"deletions from any other":       {start.shrunk(4), start},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, c.got, c.want)
		}
	}
}
