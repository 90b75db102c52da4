package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/version"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

const (
	pageSize = "500"
	// pageTimeout leaves time to log in through an exec plugin. The API server itself gives up after a minute.
	pageTimeout = 2 * time.Minute
)

// Options say which cluster to ask, as kubectl's flags do, and about which Nodes.
type Options struct {
	Kubeconfig, Context, Selector string
	// Warn is told of each key of a kubeconfig that is ignored.
	Warn func(status.Mistake)
}

// List asks the API server. A fleet of no nodes is an error, so that a mistyped selector does not pass for good news.
func List(ctx context.Context, o Options) (Report, error) {
	if _, err := labels.Parse(o.Selector); err != nil {
		return Report{}, fmt.Errorf("--selector: %w", err)
	}
	client, server, err := connect(o)
	if err != nil {
		return Report{}, err
	}
	defer client.CloseIdleConnections()
	var nodes []Node
	target := server.JoinPath("api", "v1", "nodes")
	query := url.Values{"limit": {pageSize}, "labelSelector": {o.Selector}}
	for {
		target.RawQuery = query.Encode()
		next, err := readPage(ctx, client, target, func(node *corev1.Node) { nodes = append(nodes, describe(node)) })
		switch {
		case err != nil:
			return Report{}, fmt.Errorf("cannot list the Nodes of %s: %w", server.Redacted(), err)
		case next != "":
			query.Set("continue", next)
		case len(nodes) > 0:
			return newReport(nodes), nil
		case o.Selector != "":
			return Report{}, fmt.Errorf("no Node of %s matches %q", server.Redacted(), o.Selector)
		default:
			return Report{}, fmt.Errorf("%s has no Nodes", server.Redacted())
		}
	}
}

// connect takes only the transport from client-go. Its clientset would cost memory in the daemon, which is this binary.
func connect(o Options) (*http.Client, *url.URL, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules, rules.WarnIfAllMissing = o.Kubeconfig, nil, false
	// client-go's own errors name no line, and may quote a token.
	for _, path := range rules.GetLoadingPrecedence() {
		ignored, err := kubeconfig.IgnoredKeys(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, err
		}
		for _, mistake := range ignored {
			o.Warn(mistake)
		}
	}
	file, err := rules.Load()
	if err != nil {
		return nil, nil, fmt.Errorf("kubeconfig: %w", err)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, o.Context, &clientcmd.ConfigOverrides{}, nil).
		ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, nil, errors.New("no kubeconfig names a cluster; pass --kubeconfig or --context, or set KUBECONFIG")
	}
	if err != nil {
		return nil, nil, fmt.Errorf("kubeconfig: %w", err)
	}
	config.UserAgent, config.Timeout = "holdfast-fleet/"+version.String(), pageTimeout
	server, _, serverErr := rest.DefaultServerUrlFor(config)
	client, clientErr := rest.HTTPClientFor(config)
	if err := errors.Join(serverErr, clientErr); err != nil {
		return nil, nil, fmt.Errorf("kubeconfig: %w", err)
	}
	return client, server, nil
}

// readPage returns the page's continue token.
func readPage(ctx context.Context, client *http.Client, target *url.URL, visit func(*corev1.Node)) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return "", err
	}
	req.Header.Set("Accept", wire.MediaProtobuf+","+wire.MediaJSON)
	resp, err := client.Do(req)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return "", failure.Err
	} else if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	encoding, isKubernetes := wire.EncodingOf(resp.Header.Get("Content-Type"))
	switch {
	case !isKubernetes:
		return "", fmt.Errorf("the answer, %s, is not an API server's", resp.Status)
	case resp.StatusCode != http.StatusOK:
		body, _ := fetch.ReadAll(resp.Body) // If the body is no Status, the code is enough.
		object, _ := wire.ParseObject(encoding, body)
		refusal, _ := object.Status()
		return "", fmt.Errorf("%s: %s", resp.Status, refusal.Message)
	case resp.Header.Get("X-Holdfast-Source") != "":
		return "", errors.New("the answer came from a Holdfast's cache, and may be old; name the API server itself")
	}
	list := wire.NewListReader(encoding, resp.Body)
	for {
		item, err := list.Next()
		if errors.Is(err, io.EOF) {
			return list.Head.Continue, nil
		}
		var node corev1.Node
		if err == nil {
			err = scheme.Decode(item, &node)
		}
		if err != nil {
			return "", err
		}
		visit(&node)
	}
}
