package console

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

const (
	// tokenPrefix marks a token as the console's even after it has been forgotten, so that it is never sent upstream.
	tokenPrefix = "holdfast-console."
	// MaxTTL is the longest that a token lasts.
	MaxTTL = 12 * time.Hour
)

// tokens are only in memory, where their ends can be on the monotonic clock. An edge node's own may jump by decades.
type tokens struct {
	mu      sync.Mutex
	expires map[[sha256.Size]byte]time.Time
}

// Open returns a new token.
func (c *Console) Open(ttl time.Duration) (string, error) {
	if ttl <= 0 || ttl > MaxTTL {
		return "", fmt.Errorf("a console lasts for more than 0 s and at most %s, not %v", duration.HumanDuration(MaxTTL), ttl)
	}
	token := tokenPrefix + rand.Text()
	c.tokens.add(token, ttl)
	// kubelet, too, gives the Node's name as its UID, and kubectl describe looks for that.
	node := corev1.ObjectReference{Kind: "Node", Name: c.options.NodeName(), UID: types.UID(c.options.NodeName())}
	c.options.Record(node, "ConsoleOpened", "A console was opened on the node, for "+duration.HumanDuration(ttl))
	return token, nil
}

func (t *tokens) add(token string, ttl time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.expires == nil {
		t.expires = map[[sha256.Size]byte]time.Time{}
	}
	maps.DeleteFunc(t.expires, func(_ [sha256.Size]byte, end time.Time) bool { return time.Now().After(end) })
	t.expires[sha256.Sum256([]byte(token))] = time.Now().Add(ttl)
}

func (t *tokens) isValid(token string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Now().Before(t.expires[sha256.Sum256([]byte(token))])
}

// HandlerFor implements proxy.Diverter. It takes every request that carries a console's token, in whatever spelling.
func (c *Console) HandlerFor(r *http.Request) (handler http.HandlerFunc, authenticated bool) {
	values := r.Header["Authorization"]
	if !slices.ContainsFunc(values, func(value string) bool { return strings.Contains(value, tokenPrefix) }) {
		return nil, false
	}
	if scheme, token, _ := strings.Cut(values[0], " "); strings.EqualFold(scheme, "bearer") && c.tokens.isValid(token) {
		return c.serve, true
	}
	return func(w http.ResponseWriter, r *http.Request) {
		const why = "holdfast: this console has expired, or Holdfast has restarted; run holdfast console again"
		x := &call{w: w}
		x.respond(render.Status(request.Outline(r), apierrors.NewUnauthorized(why).ErrStatus))
	}, false
}
