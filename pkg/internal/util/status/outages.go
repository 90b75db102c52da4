package status

import "time"

// Outage is a time in which no API server was available. Its times are by upstream's clock, where that is known. Its
// JSON is also stored.
type Outage struct {
	// Start is zero if no clock could tell it, as on a node that booted offline in 1970.
	Start time.Time `json:"start,omitzero"`
	// End is zero while the outage lasts.
	End time.Time `json:"end,omitzero"`
	// Failures is more than 1 if the link came back in between, each time for less than ten minutes. Cause and Reason
	// are those of the last failure.
	Failures int    `json:"failures"`
	Cause    Cause  `json:"cause"`
	Reason   string `json:"reason,omitempty"`
}
