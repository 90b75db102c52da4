package request

// Resource is a group, version and plural name.
type Resource struct {
	Group   string `json:"group,omitempty"`
	Version string `json:"version"`
	Plural  string `json:"plural"`
}

// Core returns a resource of the core group.
func Core(plural string) Resource { return Resource{Version: "v1", Plural: plural} }

// APIVersion returns the apiVersion of the resource's objects.
func (r Resource) APIVersion() string {
	if r.Group == "" {
		return r.Version
	}
	return r.Group + "/" + r.Version
}

// Root returns the path of the resource's group version, such as /apis/apps/v1.
func (r Resource) Root() string {
	if r.Group == "" {
		return "/api/" + r.Version
	}
	return "/apis/" + r.APIVersion()
}

// IsEvents reports whether the resource holds Events, in either of their groups.
func (r Resource) IsEvents() bool {
	return r.Plural == "events" && (r.Group == "" || r.Group == "events.k8s.io")
}

// IsLeases reports whether the resource holds Leases.
func (r Resource) IsLeases() bool { return r.Plural == "leases" && r.Group == "coordination.k8s.io" }

// String returns the name that kubectl takes, such as leases.coordination.k8s.io.
func (r Resource) String() string {
	if r.Group == "" {
		return r.Plural
	}
	return r.Plural + "." + r.Group
}
