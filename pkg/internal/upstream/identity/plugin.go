package identity

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/execplugin"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
)

// minRunInterval is how long a new credential is used whatever happens. Without it a wrong clock, or a path that always
// gives a 401, would have the plugin run for each request.
const minRunInterval = time.Second

// pluginBackoff spaces the runs of a plugin that fails. A reconnect starts it again.
var pluginBackoff = wait.Backoff{
	Duration: 500 * time.Millisecond, Factor: 2, Jitter: 0.2, Cap: 30 * time.Second, Steps: math.MaxInt,
}

// plugin holds the credential of a kubeconfig with an exec plugin. It hands out none before upstream has said whose it
// is, so that an answer to one user is never recorded as another's.
type plugin struct {
	keyring *Keyring
	file    *kubeconfig.File
	// exec is nil if the kubeconfig's entry is invalid, and invalid then says why.
	exec    *execplugin.Plugin
	invalid error

	mu sync.Mutex
	// last is what the plugin gave at lastAt.
	last   execplugin.Credential
	lastAt time.Time
	// owner is the ID that upstream has proven for last, or empty.
	owner    string
	rejected bool
	// running is the look for a credential that is under way, or nil.
	running *lookup
	// failure is that of the latest look. It stands until retryAt.
	failure error
	retryAt time.Time
	backoff wait.Backoff
}

// lookup is one look for a credential, which all who need one share.
type lookup struct {
	done       chan struct{}
	cancel     context.CancelFunc
	credential upstream.Credential
	err        error
}

func newPlugin(k *Keyring, file *kubeconfig.File) *plugin {
	p := &plugin{keyring: k, file: file, backoff: pluginBackoff}
	if exec, err := execplugin.New(file); err == nil {
		p.exec = exec
	} else {
		p.invalid = err
	}
	return p
}

// Obtain implements upstream.Source.
func (p *plugin) Obtain(ctx context.Context) (upstream.Credential, error) {
	for {
		l := p.look()
		select {
		case <-l.done:
		case <-ctx.Done():
			return upstream.Credential{}, p.explain(context.Cause(ctx))
		}
		if l.err == nil {
			return l.credential, nil
		}
		if !errors.Is(l.err, context.Canceled) {
			return upstream.Credential{}, p.explain(l.err)
		}
	}
}

func (p *plugin) explain(err error) error {
	return fmt.Errorf("the exec plugin of kubeconfig %s gives no credential: %w", p.file.Path, err)
}

// look does not wait, and runs nothing offline. While client-go still has a credential, a look is over at once.
func (p *plugin) look() *lookup {
	if outage := p.keyring.connected().Pool.Outage(); outage != nil {
		return &lookup{done: nothingToLearn, err: outage}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.running != nil:
		return p.running
	case p.failure != nil && time.Now().Before(p.retryAt):
		return &lookup{done: nothingToLearn, err: p.failure}
	case p.owner != "" && time.Since(p.lastAt) < minRunInterval:
		return &lookup{done: nothingToLearn, credential: p.credential()}
	}
	ctx, cancel := context.WithCancel(context.Background())
	l := &lookup{done: make(chan struct{}), cancel: cancel}
	p.running = l
	go func() {
		defer close(l.done)
		defer cancel()
		err := p.renew(ctx)
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		p.finish(l, err)
	}()
	return l
}

// credential needs p.mu.
func (p *plugin) credential() upstream.Credential {
	return upstream.Credential{Certificate: p.last.Certificate, Token: p.last.Token, Identity: p.owner}
}

func (p *plugin) renew(ctx context.Context) error {
	if p.invalid != nil {
		return p.invalid
	}
	p.mu.Lock()
	var rejected *execplugin.Credential
	if p.rejected {
		rejected = new(p.last)
	}
	p.mu.Unlock()
	next, err := p.exec.Get(ctx, rejected)
	if err != nil {
		return err
	}
	p.mu.Lock()
	if next != p.last || rejected != nil {
		p.last, p.lastAt, p.owner, p.rejected = next, time.Now(), "", false
	}
	credential := p.credential()
	p.mu.Unlock()
	if credential.Identity != "" {
		return nil
	}
	who, err := p.keyring.prove(ctx, credential)
	if err == nil {
		p.keyring.setUser(p.file, who)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.owner, p.rejected = who.ID, err != nil
	if err != nil && rejected != nil && next == *rejected {
		return fmt.Errorf("it failed to replace the one that was rejected: %w", err)
	}
	return err
}

func (p *plugin) finish(l *lookup, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running, l.credential, l.err = nil, p.credential(), err
	log := p.keyring.log
	switch {
	case errors.Is(err, context.Canceled):
	case err != nil:
		if p.failure == nil || p.failure.Error() != err.Error() {
			log.Warn("an exec plugin gives no credential", "kubeconfig", p.file.Path, "error", err)
		}
		p.failure, p.retryAt = err, time.Now().Add(p.backoff.Step())
	case p.failure != nil:
		log.Info("an exec plugin gives a credential again", "kubeconfig", p.file.Path)
		p.failure, p.backoff = nil, pluginBackoff
	}
}

// Last implements upstream.Source.
func (p *plugin) Last() upstream.Credential {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.credential()
}

// Rejected implements upstream.Source.
func (p *plugin) Rejected(c upstream.Credential) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.Certificate == p.last.Certificate && c.Token == p.last.Token {
		p.rejected = true
	}
}

// startOver is for a change of the link. A run that hangs on the old one is killed, and the next is not held back.
func (p *plugin) startOver() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running != nil {
		p.running.cancel()
	}
	p.failure, p.backoff = nil, pluginBackoff
}

// stop kills a run, and gives it a moment to end.
func (p *plugin) stop() {
	p.mu.Lock()
	l := p.running
	p.mu.Unlock()
	if l == nil {
		return
	}
	l.cancel()
	select {
	case <-l.done:
	case <-time.After(time.Second):
	}
}

// distrust has upstream asked again whose the credential is.
func (p *plugin) distrust() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.owner = ""
}

// state reports whether the plugin has given a credential that upstream accepted, and why its latest run failed.
func (p *plugin) state() (proven bool, failure error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.owner != "", p.failure
}

// as returns the plugin's credential for as long as that is the given identity's.
func (p *plugin) as(id string) upstream.Credential {
	return upstream.Credential{Source: pluginAs{p, id}}
}

type pluginAs struct {
	*plugin
	id string
}

func (p pluginAs) Obtain(ctx context.Context) (upstream.Credential, error) {
	credential, err := p.plugin.Obtain(ctx)
	if err == nil && credential.Identity != p.id {
		return upstream.Credential{}, p.explain(errors.New("it has just begun to give another user's; try again"))
	}
	return credential, err
}
