package upstream

import (
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestUnreadResponsesHoldOnlyTheirWindowsAndStallNoOther(t *testing.T) {
	for window, unread := range map[int]int{SmallWindow: 150, LargeWindow: 8} {
		setup{}.run(t, func(f *fixture) {
			const size, piece = 2 * LargeWindow, 16 << 10
			var written atomic.Int64
			f.handle(func(w http.ResponseWriter, _ *http.Request) {
				for range size / piece {
					n, _ := w.Write(make([]byte, piece))
					written.Add(int64(n))
				}
			})
			get := func() *http.Request {
				req := f.request(http.MethodGet, nil)
				if window == SmallWindow {
					return req.WithContext(WithSmallWindow(req.Context()))
				}
				return req
			}
			for range unread {
				resp, err := f.pool.Do(get(), f.credential, Read)
				must(f.t, err)
				defer resp.Body.Close()
			}
			synctest.Wait()
			if each := int(written.Load()) / unread; each > window || each < window/2 {
				f.t.Errorf("each unread response holds %d bytes, and its window is %d", each, window)
			}
			must(f.t, f.do(get(), Read))
			if n := f.openConnections(); n != 1 {
				f.t.Errorf("%d connections are open, want one that all share", n)
			}
		})
	}
}
