package repair

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller/controllertest"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

var listHead = wire.ListHead{Type: wire.Type{APIVersion: "v1", Kind: "ConfigMapList"}, RV: "20"}

func sizedItem(name string, size int) wire.Item {
	object := configMap(20)
	object.Name, object.Data = name, map[string]string{"value": strings.Repeat("x", size)}
	item, _ := scheme.Encode(object, wire.Protobuf) // A ConfigMap always encodes.
	return item
}

func TestRetriesBackOffByTheBytesThatTheyCost(t *testing.T) {
	const size = 4 << 20
	item := sizedItem("a", size)
	for name, c := range map[string]struct {
		end       error
		meanwhile func(*fixture)
	}{
		"it fails":                  {end: &fetch.StatusError{Code: http.StatusGone}, meanwhile: func(*fixture) {}},
		"it goes stale again":       {meanwhile: func(f *fixture) { f.Cache.MarkStale(view, false) }},
		"the link flaps":            {end: wire.ErrMalformed, meanwhile: func(f *fixture) { f.link.Set(false); f.link.Set(true) }},
		"it is asked for meanwhile": {end: wire.ErrMalformed, meanwhile: func(f *fixture) { f.Cache.GiveUp(view); f.Cache.MarkStale(view, false) }},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fixture) {
				fetches := 0
				f.cloud.pager = func(fetch.Request) Pager {
					return func(_ context.Context, _ upstream.Credential, visit func(wire.Item) error) (wire.ListHead, error) {
						fetches++
						if err := visit(item); err != nil {
							return wire.ListHead{}, err
						}
						return listHead, c.end
					}
				}
				f.goStale(0)
				for range 100 {
					c.meanwhile(f)
					controllertest.Advance(time.Second)
				}
				// The delays are 16 s, 32 s and 64 s, each up to half longer.
				if fetches != 3 {
					f.t.Errorf("the list was fetched %d times in 100 s", fetches)
				}
			})
		})
	}
}

func TestARelistThatIsCutOffGoesOnWhileItsSnapshotLasts(t *testing.T) {
	outage := &upstream.OfflineError{}
	for name, c := range map[string]struct {
		cut       error
		meanwhile func(*fixture)
		lists     int
	}{
		"a short outage": {cut: outage, meanwhile: func(*fixture) {}, lists: 1},
		"a new token":    {cut: &fetch.StatusError{Code: http.StatusUnauthorized}, meanwhile: func(f *fixture) { f.cloud.present("second") }, lists: 1},
		"a long outage":  {cut: outage, meanwhile: func(*fixture) { controllertest.Advance(pauseTimeout + time.Minute) }, lists: 2},
		"a 410":          {cut: &fetch.StatusError{Code: http.StatusGone}, meanwhile: func(*fixture) {}, lists: 2},
		"a restore":      {cut: outage, meanwhile: func(f *fixture) { f.Cache.Checkpoint(view).Compare(5) }, lists: 2},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fixture) {
				lists, wasCut := 0, false
				f.cloud.pager = func(fetch.Request) Pager {
					lists++
					next := 0
					return func(_ context.Context, credential upstream.Credential, visit func(wire.Item) error) (wire.ListHead, error) {
						if current, _ := f.cloud.Credential(app.Identity); credential != current {
							f.t.Errorf("the list was run with the token %q", credential.Token)
						}
						for ; next < 4; next++ {
							if next == 2 && !wasCut {
								wasCut = true
								f.link.Set(false)
								return wire.ListHead{}, c.cut
							}
							if err := visit(sizedItem(fmt.Sprint(next), 10)); err != nil {
								return wire.ListHead{}, err
							}
						}
						return listHead, nil
					}
				}
				f.goStale(0)
				f.wantView(10, true)
				c.meanwhile(f)
				f.link.Set(true)
				controllertest.Advance(5 * time.Second)
				f.wantView(20, false)
				if e, _ := f.Cache.Entry(view); e.Count != 4 || lists != c.lists {
					f.t.Errorf("got %d items from %d lists, want 4 from %d", e.Count, lists, c.lists)
				}
			})
		})
	}
}
