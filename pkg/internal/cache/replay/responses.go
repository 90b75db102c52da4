package replay

import (
	"net/http"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// MaxResponse bounds what Responses keeps of one path.
const MaxResponse = 1 << 20

var (
	// These subresources lead on to a container or a node, and do not read stored state.
	liveSubresources = []string{"attach", "exec", "log", "portforward", "proxy"}
	// These paths describe the API server's process at one moment. A scraper would take an old answer for a new sample.
	livePaths = []string{"debug", "flagz", "logs", "metrics", "statusz"}
)

// IsReadOnlyPath reports whether the request is a GET of a subresource, such as status or scale, or of a path outside
// the API groups, such as /openid/v1/jwks, whose last answer can stand in for the next.
func IsReadOnlyPath(info *request.Info, r *http.Request) bool {
	if info.Verb != request.Other || r.Method != http.MethodGet || info.Upgrade {
		return false
	}
	for name := range r.URL.Query() {
		// Any other parameter may change the answer.
		if name != "timeout" && name != "pretty" {
			return false
		}
	}
	if info.Subresource != "" {
		first, _, _ := strings.Cut(info.Subresource, "/")
		return !slices.Contains(liveSubresources, first) && !strings.HasSuffix(info.Query.Resource.Group, "metrics.k8s.io")
	}
	first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	// Under /api and /apis, only a malformed path is left.
	return !slices.Contains(livePaths, first) && first != "api" && first != "apis" && (first != "" || r.URL.Path == "/")
}
