package status

// LocalLeases counts the Leases that are declared local and that this node's clients have used, by their LeaseState.
type LocalLeases struct {
	Eligible   int `json:"eligible"`
	Local      int `json:"local"`
	Ineligible int `json:"ineligible"`
	// Leases has names, so it is given only on the admin socket, which is root's.
	Leases []Lease `json:"leases,omitempty"`
}

// Lease is one of the LocalLeases.
type Lease struct {
	// Name is NAMESPACE/NAME.
	Name   string     `json:"name"`
	State  LeaseState `json:"state"`
	Holder string     `json:"holder,omitempty"`
	// Reason says why it is ineligible.
	Reason string `json:"reason,omitempty"`
}

// LeaseState says what an outage means for a Lease that is declared local.
type LeaseState string

// The states.
const (
	// LeaseEligible can be written offline, and LeaseLocal has been, with no write having reached upstream since.
	LeaseEligible LeaseState = "eligible"
	LeaseLocal    LeaseState = "local"
	// LeaseIneligible may be another machine's, and so cannot be written offline.
	LeaseIneligible LeaseState = "ineligible"
)
