package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/pki"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

const minCacheSize, maxCacheSize = 1 << 20, 1 << 40

// FieldError prefixes err with the flag, or the file and key, that the wrong value came from. It returns nil for nil.
func (c *Config) FieldError(flag, key string, err error) error {
	switch {
	case err == nil:
		return nil
	case c.file != "" && !c.flagged[flag]:
		return fmt.Errorf("config %s: %s: %w", c.file, key, err)
	}
	return fmt.Errorf("--%s: %w", flag, err)
}

// Mistake describes a value that does not do what it seems to, and names where it came from as FieldError does.
func (c *Config) Mistake(flag, key, problem, cure string) status.Mistake {
	if c.file != "" && !c.flagged[flag] {
		return status.Mistake{Source: "config " + c.file, Key: key, Problem: problem, Cure: cure}
	}
	return status.Mistake{Source: "holdfast serve", Key: "--" + flag, Problem: problem, Cure: cure}
}

func (c *Config) validate() error {
	if c.Kubeconfig == "" {
		return errors.New("--kubeconfig is required; give the node's kubeconfig, or set kubeconfig in the config file")
	}
	return cmp.Or(
		c.FieldError("state-dir", "stateDir", failIf(c.StateDir == "", "it is empty; name a folder")),
		c.FieldError("listen", "listen", checkListen(c.Listen)),
		c.FieldError("admin-listen", "adminListen", checkAddress(c.AdminListen)),
		c.FieldError("lb-mode", "lbMode", OneOf(c.LBMode, "priority", "rr")),
		c.FieldError("list-conflict", "listConflict", checkConflictPolicy(c.ListConflict)),
		c.FieldError("", "clients", checkClients(c.Clients)),
		c.FieldError("max-cache-size", "maxCacheSize", checkSize(c.MaxCacheSize.Quantity)),
		c.FieldError("verify-interval", "verifyInterval", checkDuration(c.VerifyInterval.Duration)),
		c.FieldError("erase-unused-after", "eraseUnusedAfter", checkDuration(c.EraseUnusedAfter.Duration)),
		c.FieldError("pod-access-scope", "podAccessScope", OneOf(cmp.Or(c.PodAccessScope, ScopeAll), ScopeSystem, ScopeAll)),
		c.FieldError("container-runtime-endpoint", "containerRuntimeEndpoint",
			checkRuntimeEndpoint(c.ContainerRuntimeEndpoint)),
		c.FieldError("kubelet-root-dir", "kubeletRootDir", failIf(c.KubeletRootDir == "", "it is empty; name a folder")),
		c.FieldError("pod-access-address", "podAccessAddress", checkPodAddress(c.PodAccessAddress)),
		c.FieldError("site-label", "siteLabel", checkLabelKey(c.SiteLabel)),
		c.FieldError("site-listen", "siteListen", checkSiteListen(c.SiteListen)),
		c.FieldError("log-level", "logLevel", OneOf(c.LogLevel, "debug", "info", "warn", "error")),
		c.FieldError("log-format", "logFormat", OneOf(c.LogFormat, "text", "json")),
	)
}

func failIf(wrong bool, message string) error {
	if wrong {
		return errors.New(message)
	}
	return nil
}

// OneOf returns an error that lists the allowed values, unless value is one of them.
func OneOf[T ~string](value T, allowed ...T) error {
	return failIf(!slices.Contains(allowed, value), fmt.Sprintf("%q is not valid; use one of %q", value, allowed))
}

func checkSize(size resource.Quantity) error {
	return failIf(size.Value() < minCacheSize || size.Value() > maxCacheSize,
		size.String()+" is not between 1Mi and 1Ti; write a size such as 512Mi")
}

func checkDuration(d time.Duration) error {
	return failIf(d < time.Second, fmt.Sprintf("%s is less than a second; write a duration such as 12h", d))
}

func checkConflictPolicy(policy string) error {
	return OneOf(policy, "refuse", "keep-both")
}

func checkClients(clients []ClientPolicy) error {
	for i, client := range clients {
		if client.Name == "" || strings.Contains(client.Name, " ") {
			return fmt.Errorf("entry %d: name: %q is no user agent; give the part of the User-Agent before the slash",
				i+1, client.Name)
		}
		if err := checkConflictPolicy(client.ListConflict); err != nil {
			return fmt.Errorf("entry %d: listConflict: %w", i+1, err)
		}
	}
	return nil
}

func checkAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	if host == "" || host == "localhost" {
		host = "127.0.0.1"
	}
	if err == nil {
		_, err = netip.ParseAddrPort(net.JoinHostPort(host, port))
	}
	return failIf(err != nil, fmt.Sprintf("%q is no address; write it as IP:PORT", address))
}

func checkListen(address string) error {
	host, _, _ := net.SplitHostPort(address)
	local := host == "localhost" || pki.CanServe(net.ParseIP(host))
	message := fmt.Sprintf("Holdfast's certificate cannot be valid for %q; use a loopback or link-local address", address)
	return cmp.Or(checkAddress(address), failIf(!local, message))
}

func checkPodAddress(address string) error {
	parsed, err := netip.ParseAddrPort(address)
	return failIf(err != nil || !parsed.Addr().Is4() || !parsed.Addr().IsLinkLocalUnicast() || parsed.Port() == 0,
		fmt.Sprintf("%q is no link-local IPv4 address; write it as 169.254.X.Y:PORT", address))
}

func checkLabelKey(key string) error {
	if name, _, hasValue := strings.Cut(key, "="); hasValue {
		return fmt.Errorf("%q has a value; give only the key, %q: the value is read from this node's own label", key, name)
	}
	return failIf(key != "" && len(validation.IsQualifiedName(key)) > 0,
		fmt.Sprintf("%q is no label key; write one such as example.com/site", key))
}

func checkSiteListen(address string) error {
	_, port, _ := net.SplitHostPort(address)
	return cmp.Or(checkAddress(address), failIf(strings.Trim(port, "0") == "",
		fmt.Sprintf("%q has no fixed port for the other nodes to find; write it as IP:PORT", address)))
}

func checkRuntimeEndpoint(endpoint string) error {
	return failIf(endpoint != "" && !strings.HasPrefix(strings.TrimPrefix(endpoint, "unix://"), "/"),
		fmt.Sprintf("%q is no socket; write it as unix:///run/containerd/containerd.sock", endpoint))
}
