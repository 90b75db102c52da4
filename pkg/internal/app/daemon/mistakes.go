package daemon

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/toggle"
)

// lookForMistakesEvery is how soon the log follows a change of a kubeconfig or of the policy.
const lookForMistakesEvery = 15 * time.Second

// mistakes returns the settings that do not do what they seem to. None of them stops Holdfast: a node that has started
// with such a file must start with it again, and cannot be reached if it does not.
func (d *daemon) mistakes() []status.Mistake {
	return append(d.mistakesInFiles(), d.mistakesInPolicy()...)
}

func (d *daemon) mistakesInFiles() []status.Mistake {
	c := d.Config
	mistakes := append(mistakesInKubeconfigs(c), mistakesInConfig(c, d.Identities.NodeName())...)
	// A key that goes missing under a working cache is no mistake of the settings, and has a finding of its own.
	if _, err := os.Stat(c.EncryptionKeyFile); c.EncryptionKeyFile != "" && err != nil && !d.Store.Stats().Available {
		mistakes = append(mistakes,
			c.Mistake("encryption-key-file", "encryptionKeyFile", err.Error(), "correct the path, or put the key there"))
	}
	return mistakes
}

// followSettings logs mistakes as they come and go, and keeps the names of custom resources up to date.
func (d *daemon) followSettings(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { wait.Until(d.mistakeLogger(d.mistakesInFiles), lookForMistakesEvery, ctx.Done()) })
	// Only the policy's mistakes wait for discovery, which may take long.
	d.newDiscovery().Run(ctx, lookForMistakesEvery, d.mistakeLogger(d.mistakesInPolicy))
	running.Wait()
}

// mistakeLogger returns a function that logs how the result of find has changed since its last call.
func (d *daemon) mistakeLogger(find func() []status.Mistake) func() {
	var logged []status.Mistake
	return func() {
		found := find()
		for _, m := range found {
			if !slices.Contains(logged, m) {
				d.Log.Warn("a setting does not work as written", "in", m.Source, "key", m.Key, "problem", m.Problem, "cure", m.Cure)
			}
		}
		for _, m := range logged {
			if !slices.Contains(found, m) {
				d.Log.Info("an earlier warning about a setting no longer applies", "in", m.Source, "key", m.Key)
			}
		}
		logged = found
	}
}

func mistakesInKubeconfigs(c *config.Config) (mistakes []status.Mistake) {
	// A kubeconfig that was edited since the start may now be one that the next start refuses.
	refused := func(flag, key string, err error) {
		mistakes = append(mistakes, c.Mistake(flag, key, err.Error(), "correct it, or Holdfast will not start again"))
	}
	if file, err := kubeconfig.Load(c.Kubeconfig, c.Context); err != nil {
		refused("kubeconfig", "kubeconfig", err)
	} else {
		mistakes = append(file.Mistakes(), file.UnusedCredentials()...)
	}
	for _, path := range c.ClientKubeconfigs {
		if file, err := kubeconfig.Load(path, ""); err != nil {
			refused("client-kubeconfig", "clientKubeconfigs", err)
		} else {
			mistakes = append(mistakes, file.Mistakes()...)
		}
	}
	return mistakes
}

// mistakesInConfig takes the name of the node that its credential gives, if it gives one.
func mistakesInConfig(c *config.Config, provenName string) (mistakes []status.Mistake) {
	add := func(flag, key, problem, cure string) {
		mistakes = append(mistakes, c.Mistake(flag, key, problem, cure))
	}
	switch {
	case c.NodeName == "":
	case validation.IsDNS1123Subdomain(c.NodeName) != nil:
		add("node-name", "nodeName", fmt.Sprintf("no Node can be called %q", c.NodeName), "correct or remove it")
	case provenName != "" && provenName != c.NodeName:
		add("node-name", "nodeName", fmt.Sprintf("it is %q, but the node's credential is that of %q", c.NodeName, provenName),
			"correct or remove it")
	}
	for _, list := range []struct {
		key   string
		terms []string
	}{{"controllers", c.Controllers}, {"rewrites", c.Rewrites}} {
		if problem, cure := mistakeInToggles(list.terms); problem != "" {
			add(list.key, list.key, problem, cure)
		}
	}
	on, _ := toggle.Select(c.Rewrites, rewrite.Names) // The configuration has been validated.
	if c.PodAccess && applyScope(on, podaccess.Scope(c.Scope())) == podaccess.None {
		add("rewrites", "rewrites", fmt.Sprintf("%q leaves out what pod access needs, so it leads no pod here", c.Rewrites),
			fmt.Sprintf("turn on %s, %s and %s, or turn pod access off",
				rewrite.RootCA, rewrite.SystemPods, rewrite.KubernetesService))
	}
	// The default folder is missing wherever there is no kubelet.
	if _, err := os.Stat(c.KubeletRootDir); os.IsNotExist(err) && c.KubeletRootDir != config.Default().KubeletRootDir {
		add("kubelet-root-dir", "kubeletRootDir",
			fmt.Sprintf("%q does not exist, so kubelet's records of image pulls are not checked", c.KubeletRootDir),
			"give kubelet's --root-dir")
	}
	return mistakes
}

func mistakeInToggles(terms []string) (problem, cure string) {
	anyOn := false
	for _, term := range terms {
		anyOn = anyOn || !strings.HasPrefix(term, "-")
		if slices.Contains(terms, "-"+term) {
			return fmt.Sprintf("it has both %q and %q, and only the first to come counts", term, "-"+term), "remove one"
		}
	}
	if len(terms) > 0 && !anyOn {
		return fmt.Sprintf("%q turns off all the others too", terms), `add "*" to keep those, or give an empty list for none`
	}
	return "", ""
}
