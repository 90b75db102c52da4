package sitelabel

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/site"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

const (
	// relistEvery is how long a change that the watch does not show, that of a Node's second address, can go unseen.
	relistEvery = time.Hour
	// addressColumn has a Node's first InternalIP, or noAddress.
	addressColumn, noAddress = "Internal-IP", "<none>"
)

var (
	errWatchEnded = errors.New("the API server ended the watch")
	errUnchecked  = errors.New("upstream is not yet known to be the same cluster")
)

// listAndWatch gives the site its Nodes, and returns nil once they have changed.
func (c *Controller) listAndWatch(ctx context.Context) error {
	// Any node may list and watch its own Node.
	own := request.Query{Resource: request.Core("nodes"), Form: request.Metadata, Name: c.NodeName(), Labels: c.Label}
	var selector string
	head, err := c.Client.List(ctx, fetch.ForQuery(c.Own(), own, wire.Protobuf), func(item wire.Item) error {
		node, err := item.ObjectMeta()
		if err == nil {
			selector = c.Label + "=" + node.Labels[c.Label]
		}
		return err
	})
	if err != nil {
		return err
	}
	if selector == "" {
		if err := c.setNodes(nil); err != nil {
			return err
		}
		return c.awaitChange(ctx, own, head.RV, nil, unlabelled)
	}

	// If this node's own value changes, it leaves this query, which its watch shows like any other change.
	members := request.Query{Resource: own.Resource, Form: request.Whole, Labels: selector}
	if err := c.checkSize(ctx, members); err != nil {
		return err
	}
	var nodes []site.Node
	shown := map[string]string{}
	head, err = c.Client.List(ctx, fetch.ForQuery(c.Own(), members, wire.Protobuf), func(item wire.Item) error {
		var node corev1.Node
		err := scheme.Decode(item, &node)
		member, first := c.memberOf(&node)
		nodes, shown[node.Name] = append(nodes, member), cmp.Or(first, noAddress)
		return err
	})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(nodes, func(node site.Node) bool { return node.Name == own.Name }) {
		// This node's value changed between the two lists.
		return nil
	}
	if err := c.setNodes(nodes); err != nil {
		return err
	}
	return c.awaitChange(ctx, members, head.RV, shown, nil)
}

// memberOf also returns the Node's first InternalIP as it is written.
func (c *Controller) memberOf(node *corev1.Node) (member site.Node, first string) {
	member.Name = node.Name
	for _, address := range node.Status.Addresses {
		if address.Type != corev1.NodeInternalIP {
			continue
		}
		first = cmp.Or(first, address.Address)
		// A node writes its own status, and the API server does not check that this is an address.
		if ip, err := netip.ParseAddr(address.Address); err == nil && ip.Zone() == "" {
			member.Addresses = append(member.Addresses, net.JoinHostPort(ip.String(), c.Port))
		}
	}
	return member, first
}

func (c *Controller) setNodes(nodes []site.Node) error {
	if !c.Link.IsUp() {
		return errUnchecked
	}
	if err := c.SetNodes(nodes); err != nil {
		return fmt.Errorf("%w: %w", errTooManyNodes, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts = page{Nodes: len(nodes), Lists: c.counts.Lists + 1}
	return nil
}

// rowsOnly asks for a Table's rows without their objects. A Node is kilobytes, and kubelet writes it every five
// minutes; its row is a few hundred bytes.
func rowsOnly(r fetch.Request) fetch.Request {
	r.Query.Set("includeObject", string(metav1.IncludeNone))
	return r
}

// checkSize keeps a label that a whole fleet shares from costing a list of its Nodes at each try.
func (c *Controller) checkSize(ctx context.Context, query request.Query) error {
	list := rowsOnly(fetch.ForQuery(c.Own(), query.In(request.Table), wire.JSON))
	list.Query.Set("limit", strconv.Itoa(site.MaxNodes+1))
	table, err := fetch.JSON[metav1.Table](ctx, c.Client, list)
	if len(table.Rows) > site.MaxNodes {
		return errTooManyNodes
	}
	return err
}

// awaitChange returns nil when a Node joins or leaves the query, or its first address is not the one in shown. Once
// upstream has allowed the watch, problem becomes the controller's.
func (c *Controller) awaitChange(
	ctx context.Context, query request.Query, rv string, shown map[string]string, problem *status.LabelProblem,
) error {
	from, _ := wire.ParseRV(rv)
	timeout := wait.Jitter(relistEvery, controller.JitterFactor)
	watch := rowsOnly(fetch.ForWatch(c.Own(), query.In(request.Table), wire.JSON, from, timeout))
	return c.Client.Stream(ctx, watch, func(_ http.Header, body io.Reader) error {
		c.setProblem(problem, nil)
		events := json.NewDecoder(body)
		column := -1
		for {
			var event struct {
				Type   wire.EventType `json:"type"`
				Object metav1.Table   `json:"object"`
			}
			// Even a watch that ends in good order is an error, so that one which keeps doing so meets the back-off.
			if err := events.Decode(&event); err != nil || event.Type == wire.Error {
				return cmp.Or(err, errWatchEnded)
			}
			// Only the first event names the columns.
			if columns := event.Object.ColumnDefinitions; len(columns) > 0 {
				column = slices.IndexFunc(columns, func(c metav1.TableColumnDefinition) bool { return c.Name == addressColumn })
			}
			if event.Type != wire.Modified || !isAsShown(event.Object, column, shown) {
				return nil
			}
		}
	})
}

func isAsShown(table metav1.Table, column int, shown map[string]string) bool {
	if len(table.Rows) != 1 || column < 0 || column >= len(table.Rows[0].Cells) {
		return false
	}
	cells := table.Rows[0].Cells
	return shown[fmt.Sprint(cells[0])] == fmt.Sprint(cells[column])
}
