package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/pki"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/toggle"
)

const minCacheSize = 1 << 20

// Blame names the flag or the key that a wrong value came from. It returns nil for nil.
func (c *Config) Blame(flag, key string, err error) error {
	switch {
	case err == nil:
		return nil
	case c.file != "" && !c.flagged[flag]:
		return fmt.Errorf("config %s: %s: %w", c.file, key, err)
	}
	return fmt.Errorf("--%s: %w", flag, err)
}

func (c *Config) validate() error {
	if c.Kubeconfig == "" {
		return errors.New("--kubeconfig is required; give the node's kubeconfig, or set kubeconfig in the config file")
	}
	return cmp.Or(
		c.Blame("state-dir", "stateDir", failIf(c.StateDir == "", "it is empty; name a folder")),
		c.Blame("listen", "listen", checkListen(c.Listen)),
		c.Blame("admin-listen", "adminListen", checkAddress(c.AdminListen)),
		c.Blame("server-addr", "serverAddrs", checkServers(c.ServerAddrs)),
		c.Blame("lb-mode", "lbMode", oneOf(c.LBMode, "priority", "rr")),
		c.Blame("list-conflict", "listConflict", checkConflictPolicy(c.ListConflict)),
		c.Blame("", "clients", checkClients(c.Clients)),
		c.Blame("never-store", "neverStore", checkResources(c.NeverStore)),
		c.Blame("max-cache-size", "maxCacheSize", failIf(c.MaxCacheSize.Value() < minCacheSize || c.MaxCacheSize.Value() > 1<<40,
			c.MaxCacheSize.String()+" is not between 1Mi and 1Ti; write a size such as 512Mi")),
		c.Blame("verify-interval", "verifyInterval", checkDuration(c.VerifyInterval.Duration)),
		c.Blame("erase-unused-after", "eraseUnusedAfter", checkDuration(c.EraseUnusedAfter.Duration)),
		c.Blame("rewrites", "rewrites", checkRewrites(c.Rewrites)),
		c.Blame("pod-access-scope", "podAccessScope", oneOf(cmp.Or(c.PodAccessScope, podaccess.All), podaccess.System, podaccess.All)),
		c.Blame("container-runtime-endpoint", "containerRuntimeEndpoint", checkRuntimeEndpoint(c.ContainerRuntimeEndpoint)),
		c.Blame("kubelet-root-dir", "kubeletRootDir", failIf(c.KubeletRootDir == "", "it is empty; name a folder")),
		c.Blame("pod-access-address", "podAccessAddress", checkPodAddress(c.PodAccessAddress)),
		c.Blame("check-ignore", "checkIgnore", checkCodes(c.CheckIgnore)),
		c.Blame("log-level", "logLevel", oneOf(c.LogLevel, "debug", "info", "warn", "error")),
		c.Blame("log-format", "logFormat", oneOf(c.LogFormat, "text", "json")),
	)
}

func failIf(wrong bool, message string) error {
	if wrong {
		return errors.New(message)
	}
	return nil
}

func oneOf[T ~string](value T, allowed ...T) error {
	return failIf(!slices.Contains(allowed, value), fmt.Sprintf("%q is not valid; use one of %q", value, allowed))
}

func checkDuration(d time.Duration) error {
	return failIf(d < time.Second, fmt.Sprintf("%s is less than a second; write a duration such as 12h", d))
}

func checkConflictPolicy(policy cache.ConflictPolicy) error {
	return oneOf(policy, cache.Refuse, cache.KeepBoth)
}

func checkClients(clients []cache.ClientPolicy) error {
	for i, client := range clients {
		if client.Name == "" || strings.ContainsAny(client.Name, "/ ") {
			return fmt.Errorf("entry %d: name: %q is no product name; give the part of the User-Agent before the slash", i+1, client.Name)
		}
		if err := checkConflictPolicy(client.ListConflict); err != nil {
			return fmt.Errorf("entry %d: listConflict: %w", i+1, err)
		}
	}
	return nil
}

func checkResources(names []string) error {
	valid := regexp.MustCompile(`^([a-z0-9-]+(\.[a-z0-9-]+)*|serviceaccounts/token)$`)
	for _, name := range names {
		if !valid.MatchString(name) {
			return fmt.Errorf("%q is no resource; write its plural in lower case, with its group: secrets, leases.coordination.k8s.io", name)
		}
	}
	return nil
}

func checkServers(addresses []string) error {
	for i, address := range addresses {
		if _, err := kubeconfig.ParseServer(strings.TrimSpace(address)); err != nil {
			return fmt.Errorf("entry %d: %w", i+1, err)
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
	return cmp.Or(checkAddress(address),
		failIf(!local, fmt.Sprintf("Holdfast's certificate cannot be valid for %q; use a loopback or link-local address", address)))
}

func checkRewrites(terms []string) error {
	_, err := toggle.Select(terms, rewrite.Names)
	return err
}

func checkPodAddress(address string) error {
	parsed, err := netip.ParseAddrPort(address)
	return failIf(err != nil || !parsed.Addr().Is4() || !parsed.Addr().IsLinkLocalUnicast() || parsed.Port() == 0,
		fmt.Sprintf("%q is no link-local IPv4 address; write it as 169.254.X.Y:PORT", address))
}

func checkRuntimeEndpoint(endpoint string) error {
	return failIf(endpoint != "" && !strings.HasPrefix(strings.TrimPrefix(endpoint, "unix://"), "/"),
		fmt.Sprintf("%q is no socket; write it as unix:///run/containerd/containerd.sock", endpoint))
}

func checkCodes(codes []string) error {
	for _, code := range codes {
		if err := oneOf(check.Code(code), check.Codes...); err != nil {
			return err
		}
	}
	return nil
}
