package site

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/endpoints"
)

const (
	maxPods = 1024
	// maxPodIPs is one of each IP family.
	maxPodIPs    = 2
	maxUIDLength = 64
	// maxMessageSize is twice the largest report, which leaves later releases room for more fields.
	maxMessageSize = 512 << 10
	headerSize     = 4
)

var errBadMessage = errors.New("it sent a bad message")

// message is sent as JSON, after its length in four big-endian bytes. Unknown fields are ignored, and a message with no
// report only shows that its sender is alive.
type message struct {
	Report *endpoints.Report `json:"report,omitempty"`
}

// heartbeat is a message of no length.
var heartbeat = make([]byte, headerSize)

// pauseAfter is how long a reader lets pass between a message of this size and the next, which bounds the work that a
// peer can cause. A sender waits twice as long, so that no backlog builds up.
func pauseAfter(size int) time.Duration {
	return 100*time.Millisecond + time.Duration(size)*time.Microsecond
}

func isValidUID(uid types.UID) bool {
	return uid != "" && len(uid) <= maxUIDLength && isPlain(string(uid))
}

// endpointIPs returns the addresses that Kubernetes allows in endpoints. With any other, a peer could lead a Service's
// clients to what listens only on their own node or link.
func endpointIPs(ips []netip.Addr) (allowed []netip.Addr) {
	for _, ip := range ips {
		if ip.IsGlobalUnicast() && ip.Zone() == "" && !ip.Is4In6() {
			allowed = append(allowed, ip)
		}
	}
	return allowed
}

// encode returns the message for a report. If not all pods fit, it is Partial, and finished pods are the first to go.
func encode(report endpoints.Report) []byte {
	all := report.Pods
	rank := map[bool]int{true: 1}
	uids := slices.SortedFunc(maps.Keys(all), func(a, b types.UID) int {
		return cmp.Or(rank[all[a].Finished]-rank[all[b].Finished], cmp.Compare(a, b))
	})
	report.Pods = make(map[types.UID]endpoints.PodStatus, len(all))
	for _, uid := range uids {
		if pod := all[uid]; isValidUID(uid) && len(report.Pods) < maxPods {
			pod.IPs = endpointIPs(pod.IPs)
			pod.IPs = pod.IPs[:min(len(pod.IPs), maxPodIPs)]
			report.Pods[uid] = pod
		}
	}
	report.Partial = report.Partial || len(report.Pods) < len(all)
	body, _ := json.Marshal(message{&report}) // Nothing in a report can fail to be encoded.
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

// decode returns the report in a message's body, or nil if it has none.
func decode(body []byte) (*endpoints.Report, error) {
	var m message
	if len(body) > 0 && json.Unmarshal(body, &m) != nil {
		// The decoder's error may quote the peer's text, at any length.
		return nil, fmt.Errorf("%w: it cannot be parsed", errBadMessage)
	}
	if m.Report == nil {
		return nil, nil
	}
	if len(m.Report.Pods) > maxPods {
		return nil, fmt.Errorf("%w: it has more than %d pods", errBadMessage, maxPods)
	}
	for uid, pod := range m.Report.Pods {
		if !isValidUID(uid) {
			return nil, fmt.Errorf("%w: a pod's UID is not valid", errBadMessage)
		}
		if len(pod.IPs) > maxPodIPs {
			return nil, fmt.Errorf("%w: a pod has more than %d addresses", errBadMessage, maxPodIPs)
		}
		pod.IPs = endpointIPs(pod.IPs)
		m.Report.Pods[uid] = pod
	}
	return m.Report, nil
}

// reader reads the messages of one connection.
type reader struct {
	from      io.Reader
	notBefore time.Time
}

// next returns the report in the next message, or nil for a heartbeat.
func (r *reader) next(ctx context.Context) (*endpoints.Report, error) {
	body, err := readBody(r.from)
	if err != nil {
		return nil, err
	}
	if !sleep(ctx, time.Until(r.notBefore)) {
		return nil, ctx.Err()
	}
	r.notBefore = time.Now().Add(pauseAfter(len(body)))
	return decode(body)
}

func readBody(from io.Reader) ([]byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(from, header[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > maxMessageSize {
		return nil, fmt.Errorf("%w: it is longer than %d KiB", errBadMessage, maxMessageSize>>10)
	}
	body := make([]byte, size)
	_, err := io.ReadFull(from, body)
	return body, err
}
