package config

import "github.com/spf13/pflag"

// AddFlags binds the flags to c.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.Kubeconfig, "kubeconfig", c.Kubeconfig,
		"the node's own kubeconfig, which names the real API server (required)")
	flags.StringVar(&c.Context, "context", c.Context, "the context of --kubeconfig to use, in place of its current one")
	flags.StringArrayVar(&c.ClientKubeconfigs, "client-kubeconfig", c.ClientKubeconfigs,
		"the kubeconfig of another local client that has a certificate or an exec plugin; repeatable")
	flags.StringSliceVar(&c.ServerAddrs, "server-addr", c.ServerAddrs,
		"the URLs of the API servers, in place of the kubeconfig's one")
	flags.StringVar(&c.LBMode, "lb-mode", c.LBMode, "how requests are spread over the API servers: priority or rr")
	flags.BoolVar(&c.ResumeLists, "resume-lists", c.ResumeLists,
		"spare a metered link: catch large lists up from the cache, and always ask upstream for gzip")
	flags.BoolVar(&c.ShareWatches, "share-watches", c.ShareWatches,
		"spare a metered link: list and watch Services, EndpointSlices, Endpoints and Nodes once for all clients")
	flags.StringVar(&c.NodeName, "node-name", c.NodeName,
		"this node's name, where neither its credential nor the host name gives it")
	flags.StringVar(&c.StateDir, "state-dir", c.StateDir, "the folder for the cache and the keys")
	flags.StringVar(&c.Listen, "listen", c.Listen,
		"the loopback or link-local address that local clients connect to, with TLS")
	flags.StringVar(&c.AdminListen, "admin-listen", c.AdminListen,
		"the address for health, metrics and status, in plain HTTP")
	flags.StringVar(&c.ListConflict, "list-conflict", c.ListConflict,
		"what becomes of a list that conflicts with another of its client's: refuse or keep-both")
	flags.StringSliceVar(&c.NeverStore, "never-store", c.NeverStore,
		"resources that are relayed but never stored, such as secrets or leases.coordination.k8s.io")
	flags.StringSliceVar(&c.LocalLeases, "local-leases", c.LocalLeases,
		"a Lease whose candidates all run on this node, so that it can be renewed offline: NAMESPACE/NAME, with globs; "+
			"repeatable")
	flags.Var(&c.MaxCacheSize, "max-cache-size", "the size that cache.db is kept under")
	flags.StringVar(&c.EncryptionKeyFile, "encryption-key-file", c.EncryptionKeyFile,
		"a file of at least 32 random bytes to encrypt the cache with, in place of a key in the state folder")
	flags.DurationVar(&c.VerifyInterval.Duration, "verify-interval", c.VerifyInterval.Duration,
		"how often each view in use is compared with upstream")
	flags.DurationVar(&c.EraseUnusedAfter.Duration, "erase-unused-after", c.EraseUnusedAfter.Duration,
		"the time online after which an unused view or identity is erased")
	flags.StringSliceVar(&c.Controllers, "controllers", c.Controllers,
		"the controllers to run: * for all, NAME to add one, -NAME to leave one out")
	flags.StringSliceVar(&c.Rewrites, "rewrites", c.Rewrites,
		"the rewrites to make: * for all, NAME to add one, -NAME to leave one out")
	flags.BoolVar(&c.PodAccess, "pod-access", c.PodAccess,
		"lead the in-cluster settings of this node's new containers to Holdfast")
	flags.StringVar(&c.PodAccessScope, "pod-access-scope", c.PodAccessScope,
		"turn pod access on for system (host-network and kube-system) pods, or for all, as --pod-access alone does")
	flags.StringVar(&c.PodAccessAddress, "pod-access-address", c.PodAccessAddress,
		"the link-local IPv4 address that --pod-access creates and listens on")
	flags.StringSliceVar(&c.SitePeers, "site-peer", c.SitePeers,
		"another node of this site, as HOST or HOST:PORT; repeatable")
	flags.StringVar(&c.SiteLabel, "site-label", c.SiteLabel,
		"the key of a label: the Nodes that share this node's value of it are its site")
	flags.StringVar(&c.SiteListen, "site-listen", c.SiteListen,
		"the address that the site's other nodes connect to, with mutual TLS; closed unless a site is set")
	flags.StringVar(&c.SiteCAFile, "site-ca-file", c.SiteCAFile,
		"the CA that signs the nodes' client certificates, where it is not the kubeconfig's")
	flags.StringSliceVar(&c.CheckIgnore, "check-ignore", c.CheckIgnore,
		"the codes of problems that holdfast check and its gauge leave out")
	flags.StringVar(&c.ContainerRuntimeEndpoint, "container-runtime-endpoint", c.ContainerRuntimeEndpoint,
		"the runtime's socket, which holdfast check asks about images, where it is not the usual one of containerd, "+
			"CRI-O or cri-dockerd")
	flags.StringVar(&c.KubeletRootDir, "kubelet-root-dir", c.KubeletRootDir,
		"kubelet's --root-dir, where holdfast check reads its records of image pulls")
	flags.StringVar(&c.LogLevel, "log-level", c.LogLevel, "debug, info, warn or error")
	flags.StringVar(&c.LogFormat, "log-format", c.LogFormat, "text or json")
}
