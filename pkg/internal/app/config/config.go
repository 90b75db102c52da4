// Package config owns the settings of `holdfast serve`: their flags, their file, their defaults and their syntax.
//
// It holds plain values, and may import no other area. So it cannot tell whether a rewrite, a controller or a check
// code exists, or what may name a resource: daemon.LoadConfig adds those checks.
package config

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The apiVersion and kind of a configuration file.
const (
	APIVersion = "holdfast.io/v1alpha1"
	Kind       = "Configuration"
)

// Defaults that other commands share.
const (
	DefaultStateDir         = "/var/lib/holdfast"
	DefaultListen           = "127.0.0.1:10268"
	DefaultAdminListen      = "127.0.0.1:10267"
	DefaultPodAccessAddress = "169.254.68.1:10268"
	DefaultSiteListen       = ":10269"
)

// The values of PodAccessScope.
const (
	ScopeSystem = "system"
	ScopeAll    = "all"
)

// ClientPolicy overrides ListConflict for one user agent.
type ClientPolicy struct {
	Name         string `json:"name"`
	ListConflict string `json:"listConflict"`
}

// Config is the whole configuration. Its JSON keys are those of the file.
type Config struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`

	Kubeconfig        string   `json:"kubeconfig"`
	Context           string   `json:"context"`
	ClientKubeconfigs []string `json:"clientKubeconfigs"`
	ServerAddrs       []string `json:"serverAddrs"`
	LBMode            string   `json:"lbMode"`
	ResumeLists       bool     `json:"resumeLists"`
	ShareWatches      bool     `json:"shareWatches"`
	NodeName          string   `json:"nodeName"`

	StateDir    string `json:"stateDir"`
	Listen      string `json:"listen"`
	AdminListen string `json:"adminListen"`

	ListConflict string         `json:"listConflict,omitempty"`
	Clients      []ClientPolicy `json:"clients,omitempty"`
	NeverStore   []string       `json:"neverStore,omitempty"`
	LocalLeases  []string       `json:"localLeases"`

	MaxCacheSize      resource.QuantityValue `json:"maxCacheSize"`
	EncryptionKeyFile string                 `json:"encryptionKeyFile"`
	VerifyInterval    metav1.Duration        `json:"verifyInterval"`
	EraseUnusedAfter  metav1.Duration        `json:"eraseUnusedAfter"`
	Controllers       []string               `json:"controllers"`

	Rewrites         []string `json:"rewrites"`
	PodAccess        bool     `json:"podAccess"`
	PodAccessScope   string   `json:"podAccessScope"`
	PodAccessAddress string   `json:"podAccessAddress"`

	SitePeers  []string `json:"sitePeers"`
	SiteLabel  string   `json:"siteLabel"`
	SiteListen string   `json:"siteListen"`
	SiteCAFile string   `json:"siteCAFile"`

	CheckIgnore              []string `json:"checkIgnore"`
	ContainerRuntimeEndpoint string   `json:"containerRuntimeEndpoint"`
	KubeletRootDir           string   `json:"kubeletRootDir"`

	LogLevel  string `json:"logLevel"`
	LogFormat string `json:"logFormat"`

	// file and flagged say where each value came from, for error messages.
	file    string
	flagged map[string]bool
	// keys are those to which the file gives a value.
	keys map[string]bool
}

// ChoosesPodAccess reports whether a flag or the file says whether pod access is on.
func (c *Config) ChoosesPodAccess() bool {
	return c.flagged["pod-access"] || c.keys["podAccess"] || c.PodAccessScope != ""
}

// Scope says which pods reach the API server through Holdfast. It returns "" while pod access is off.
func (c *Config) Scope() string {
	if !c.PodAccess {
		return ""
	}
	return cmp.Or(c.PodAccessScope, ScopeAll)
}

// HasSite reports whether the node is to exchange reports with other nodes.
func (c *Config) HasSite() bool { return len(c.SitePeers) > 0 || c.SiteLabel != "" }

// Default returns the configuration with nothing set.
func Default() *Config {
	return &Config{
		LBMode:           "priority",
		StateDir:         DefaultStateDir,
		Listen:           DefaultListen,
		AdminListen:      DefaultAdminListen,
		ListConflict:     "refuse",
		MaxCacheSize:     resource.QuantityValue{Quantity: resource.MustParse("512Mi")},
		VerifyInterval:   metav1.Duration{Duration: 12 * time.Hour},
		EraseUnusedAfter: metav1.Duration{Duration: 7 * 24 * time.Hour},
		Controllers:      []string{"*"},
		Rewrites:         []string{"*"},
		PodAccessAddress: DefaultPodAccessAddress,
		SiteListen:       DefaultSiteListen,
		KubeletRootDir:   "/var/lib/kubelet",
		LogLevel:         "info",
		LogFormat:        "text",
	}
}
