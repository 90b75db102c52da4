package env

import "time"

// Status is /v1/status as an outside reader knows it. It is declared apart from
// the product's own type, so that renaming a key there fails a test.
type Status struct {
	Version string    `json:"version"`
	Online  bool      `json:"online"`
	Since   time.Time `json:"since"`
	Reason  string    `json:"reason"`
	Servers []struct {
		Address   string `json:"address"`
		Available bool   `json:"available"`
	} `json:"servers"`
	Cache struct {
		Available     bool   `json:"available"`
		Problem       string `json:"problem"`
		Views         int    `json:"views"`
		Records       int    `json:"records"`
		Objects       int    `json:"objects"`
		Bytes         int64  `json:"bytes"`
		FileBytes     int64  `json:"fileBytes"`
		StaleViews    int    `json:"staleViews"`
		OversizeViews int    `json:"oversizeViews"`
		PendingWrites int    `json:"pendingWrites"`
		FailedWrites  int64  `json:"failedWrites"`
		Damaged       int64  `json:"damaged"`
		Drifted       int64  `json:"drifted"`
	} `json:"cache"`
	Conflicts []struct {
		Client   string `json:"client"`
		Resource string `json:"resource"`
		Count    int64  `json:"count"`
	} `json:"conflicts"`
	Certificates []struct {
		Kubeconfig string    `json:"kubeconfig"`
		NotAfter   time.Time `json:"notAfter"`
	} `json:"certificates"`
	Site *struct {
		LabelProblem *struct {
			Reason string `json:"reason"`
			Cure   string `json:"cure"`
		} `json:"labelProblem"`
		Peers []Peer `json:"peers"`
	} `json:"site"`
}

// Peer is another node of a site.
type Peer struct {
	Address string    `json:"address"`
	State   string    `json:"state"`
	Since   time.Time `json:"since"`
	Reason  string    `json:"reason"`
	Synced  bool      `json:"synced"`
	Pods    int       `json:"pods"`
}

// Settled reports whether no view waits for upstream or for the disk.
func (s Status) Settled() bool { return s.Cache.StaleViews == 0 && s.Cache.PendingWrites == 0 }
