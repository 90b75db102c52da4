package daemon

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/pflag"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/lease"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/toggle"
)

// LoadConfig is config.Load, followed by the checks that only the parts themselves can make: that the servers can be
// used, and that the named rewrites, check codes and controllers exist, and that a site can work.
func LoadConfig(path string, given *pflag.FlagSet) (*config.Config, error) {
	c, err := config.Load(path, given)
	if err != nil {
		return nil, err
	}
	_, rewritesErr := toggle.Select(c.Rewrites, rewrite.Names)
	_, controllersErr := toggle.Select(c.Controllers, controllerNames())
	return c, cmp.Or(
		c.FieldError("server-addr", "serverAddrs", checkServers(c.ServerAddrs)),
		c.FieldError("never-store", "neverStore", checkResources(c.NeverStore)),
		c.FieldError("local-leases", "localLeases", lease.CheckPatterns(c.LocalLeases)),
		c.FieldError("rewrites", "rewrites", rewritesErr),
		c.FieldError("check-ignore", "checkIgnore", checkCodes(c.CheckIgnore)),
		c.FieldError("controllers", "controllers", controllersErr),
		loadSite(c),
	)
}

func checkServers(addresses []string) error {
	for i, address := range addresses {
		if _, err := kubeconfig.ParseServer(address); err != nil {
			return fmt.Errorf("entry %d: %w", i+1, err)
		}
	}
	return nil
}

func checkResources(names []string) error {
	for _, name := range names {
		if _, err := scheme.ParseResourceArg(name); err != nil {
			return err
		}
	}
	return nil
}

func checkCodes(codes []string) error {
	for _, code := range codes {
		if err := config.OneOf(check.Code(code), check.Codes...); err != nil {
			return err
		}
	}
	return nil
}

// cachePolicy returns the policy that the flags and the file give.
func cachePolicy(c *config.Config) cache.Policy {
	policy := cache.Policy{
		ListConflict: cache.ConflictPolicy(c.ListConflict), NeverStore: c.NeverStore, LocalLeases: c.LocalLeases,
	}
	for _, client := range c.Clients {
		conflict := cache.ConflictPolicy(client.ListConflict)
		policy.Clients = append(policy.Clients, cache.ClientPolicy{Name: client.Name, ListConflict: conflict})
	}
	return policy
}

// NewLogger returns a logger with the configured level and format.
func NewLogger(out io.Writer, c *config.Config) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(c.LogLevel)) // The configuration has been validated.
	options := &slog.HandlerOptions{Level: level}
	if c.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(out, options))
	}
	return slog.New(slog.NewTextHandler(out, options))
}
