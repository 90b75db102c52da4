package rewrite

// The names that --rewrites takes.
const (
	LocalEndpoints     = "local-endpoints"
	ReachableEndpoints = "reachable-endpoints"
	KubeProxyConfig    = "kube-proxy-config"
	KubernetesService  = "kubernetes-service"
	RootCA             = "root-ca"
	SystemPods         = "system-pods"
	CSIMigration       = "csi-migration"
	HoldUpdates        = "hold-updates"
	Overrides          = "overrides"
)

// Names lists them all. A rule whose name is missing here is never turned on.
var Names = []string{
	LocalEndpoints, ReachableEndpoints, KubeProxyConfig, KubernetesService, RootCA, SystemPods, CSIMigration, HoldUpdates,
	Overrides,
}
