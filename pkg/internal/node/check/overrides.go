package check

import (
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

func (r *run) checkOverride(o status.Override) {
	r.add(Warning, Override, "configmap "+o.ConfigMap,
		fmt.Sprintf("this node has had its own values for %s since %s, and loses them when upstream changes the ConfigMap",
			strings.Join(o.Keys, ", "), o.Since.Format(time.RFC3339)),
		"make the change upstream, or run holdfast override configmap "+o.ConfigMap+" --undo")
}
