// Package sitelabel is the site-label controller. It tells the site which Nodes share this node's value of a label.
// The site remembers them, so the controller stores nothing, and changes nothing while it cannot list them.
package sitelabel

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/site"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

// Name is the controller's name.
const Name = "site-label"

var (
	_ controller.Interface  = (*Controller)(nil)
	_ controller.Debuggable = (*Controller)(nil)
)

var errTooManyNodes = errors.New("too many nodes")

// The problems are shown on the admin port, so they give neither a Node's name nor the label's value.
var (
	unlabelled = &status.LabelProblem{
		Reason: "this node does not have the site's label, so the label gives it no peers",
		Cure:   "label the site's Nodes with one value: kubectl label node NODE KEY=VALUE",
	}
	forbidden = &status.LabelProblem{
		Reason: "this node may not list and watch Nodes, so it keeps the peers that it last knew",
		Cure:   "run kubectl apply -f config/site/rbac.yaml, or name the peers with --site-peer",
	}
	tooLarge = &status.LabelProblem{
		Reason: fmt.Sprintf("the label gives a site of more than %d nodes, so this node keeps the peers that it last knew",
			site.MaxNodes),
		Cure: "use a label that has a value for each LAN",
	}
	failing = &status.LabelProblem{
		Reason: "the API server fails to list or watch Nodes, so this node keeps the peers that it last knew",
		Cure:   "see Holdfast's log for the error",
	}
)

// Options are what the controller works with.
type Options struct {
	Client fetch.Client
	// Own returns the node's credential.
	Own      func() upstream.Credential
	Link     controller.Link
	NodeName func() string
	// Label is the label's key, and Port the one that every node of the site listens on.
	Label, Port string
	SetNodes    func([]site.Node) error
	Log         *slog.Logger
}

// Controller implements site-label.
type Controller struct {
	Options
	linkUp wake.Signal

	mu      sync.Mutex
	problem *status.LabelProblem
	counts  page
}

type page struct {
	// Nodes is the length of the last list, and Lists counts them.
	Nodes int `json:"nodes"`
	Lists int `json:"lists"`
}

// New uses no network.
func New(o Options) *Controller {
	c := &Controller{Options: o, linkUp: wake.New()}
	o.Link.OnUp(c.linkUp.Send)
	return c
}

// Name implements controller.Interface.
func (*Controller) Name() string { return Name }

// DebuggingHandler implements controller.Debuggable.
func (c *Controller) DebuggingHandler() http.Handler {
	return controller.JSONPage(func() page {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.counts
	})
}

// Problem says why upstream's last answer gave no site. It returns nil if it did, or if there has been none.
func (c *Controller) Problem() *status.LabelProblem {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.problem
}

// setProblem logs a problem only when it is new.
func (c *Controller) setProblem(problem *status.LabelProblem, err error) {
	c.mu.Lock()
	previous := c.problem
	c.problem = problem
	c.mu.Unlock()
	if problem != nil && problem != previous {
		c.Log.Warn(problem.Reason, "label", c.Label, "cure", problem.Cure, "error", err)
	}
}

// Run implements controller.Interface. It starts over at each reconnect: etcd may have been restored, or upstream be
// another cluster.
func (c *Controller) Run(ctx context.Context) {
	for ctx.Err() == nil {
		connected, cancel := context.WithCancel(ctx)
		var following sync.WaitGroup
		following.Go(func() { c.follow(connected) })
		select {
		case <-c.linkUp:
		case <-ctx.Done():
		}
		cancel()
		following.Wait()
	}
}

func (c *Controller) follow(ctx context.Context) {
	initial := controller.Backoff(controller.FirstRetry, controller.MaxRetry)
	backoff := initial
	// The only error is that of ctx.
	_ = wait.DelayFunc(backoff.Step).Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		started := time.Now()
		err := c.listAndWatch(ctx)
		if err == nil || time.Since(started) > time.Minute {
			backoff = initial
		}
		if err != nil {
			c.noteFailure(err)
		}
		return false, nil
	})
}

func (c *Controller) noteFailure(err error) {
	switch code := fetch.Code(err); {
	case errors.Is(err, errTooManyNodes):
		c.setProblem(tooLarge, err)
	case code == http.StatusForbidden:
		c.setProblem(forbidden, err)
	case code != 0:
		c.setProblem(failing, err)
	default:
		// A broken connection says nothing about the label.
		c.Log.Debug("the watch of the site's Nodes ended", "error", err)
	}
}
