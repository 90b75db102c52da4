package check

import "github.com/holdfast-edge/holdfast/pkg/internal/util/status"

// checkCache reports a cache that cannot be used, and the views that do not fit in it.
func (r *run) checkCache(s status.Cache) {
	if s.Problem != "" {
		r.add(Error, CacheUnusable, "cache", s.Problem,
			"do what that says, or repair the disk; Holdfast notices within 15 s, and needs no restart")
	}
	for _, e := range r.entries {
		if !e.LacksRoom() {
			continue
		}
		outcome := "so it is not stored"
		if e.Stored {
			outcome = "so the stored copy is out of date"
		}
		r.add(Error, Oversize, "client "+e.Client.UserAgent, e.Key.Query.String()+" does not fit the cache, "+outcome,
			"raise --max-cache-size, or free space on its disk")
	}
}
