package request

// Component is one of the programs that Kubernetes runs on every node.
type Component string

// The components, by their usual user agents.
const (
	Kubelet   Component = "kubelet"
	KubeProxy Component = "kube-proxy"
)

// Matches reports whether a client has the component's usual user agent, or was recognized as it under another.
func (c Component) Matches(userAgent string, recognized Component) bool {
	return userAgent == string(c) || recognized == c
}
