package proxy

import (
	"io"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// This file says how much of its caller's budget an answer reserves for its buffers.

const (
	// listBuffers is about what a list takes while it streams, however long it is: the items being parsed, a batch for
	// the disk or for the client, and gzip's state.
	listBuffers = 2 << 20
	// listChanges is how much of a list the cache keeps in memory, if it differs from what is stored.
	listChanges = 4 << 20
	// bufferCopies allows for a buffer's spare capacity, and for the copy that is recorded.
	bufferCopies = 3
	gzipState    = 1 << 20
	// gzipRatio is about how many bytes of a list one compressed byte stands for.
	gzipRatio = 10
	// unbounded is the reservation of an answer whose size nothing here limits. It is more than any caller's budget,
	// so each caller has one such answer at a time.
	unbounded = 1 << 30
	// maxLoading bounds the single objects that each class of caller reads from the cache at once.
	maxLoading = 4
	// maxCounted keeps the arithmetic within a 32-bit int.
	maxCounted = 1 << 28
)

// reservation follows the buffers of one relayed answer, as they grow with what is read into them.
type reservation struct {
	x *exchange
	// streamed is the bytes of a list that have passed, and kept the bytes that are still in memory.
	streamed, kept int
	reserved       bool
}

// cover waits until the caller's budget has room for what has been read.
func (r *reservation) cover() error {
	if r.streamed+r.kept <= smallBuffer {
		return nil
	}
	r.reserved = true
	forList := min(bufferCopies*r.streamed, listBuffers) + min(r.streamed, listChanges)
	return r.x.ticket.reserve(r.x.context(), forList+bufferCopies*r.kept)
}

// keeping returns a reader whose bytes all stay in memory.
func (r *reservation) keeping(from io.Reader) io.Reader { return &reservingReader{from, r, &r.kept, 1} }

// streaming returns a reader of a list that is passed on as it is read.
func (r *reservation) streaming(from io.Reader, compressed bool) io.Reader {
	if compressed {
		return &reservingReader{from, r, &r.streamed, gzipRatio}
	}
	return &reservingReader{from, r, &r.streamed, 1}
}

// frameSent follows each frame of a watch, so that a quiet one reserves nothing. Initial events are gathered for the
// disk like a list's items.
func (r *reservation) frameSent(initial bool) {
	if initial {
		r.streamed = min(r.streamed+r.kept, maxCounted)
	} else {
		r.streamed = 0
	}
	r.kept = 0
	if r.reserved && !initial {
		r.reserved = false
		r.x.ticket.unreserve()
	}
}

type reservingReader struct {
	from        io.Reader
	reservation *reservation
	// count grows by weight for each byte.
	count  *int
	weight int
}

func (r *reservingReader) Read(p []byte) (int, error) {
	if err := r.reservation.cover(); err != nil {
		return 0, err
	}
	n, err := r.from.Read(p)
	*r.count = min(*r.count+r.weight*n, maxCounted)
	return n, err
}

// awaitRoomForStored comes before a read of the cache, so that no transaction is open while it waits. The caller calls
// loaded, at least once, when the answer's size is known or it has failed.
func (x *exchange) awaitRoomForStored() (loaded func(), err error) {
	switch {
	case x.Verb == request.Watch && !x.WantsInitialEvents():
		return func() {}, nil
	case x.readsCollection() && len(x.Formats) > 0 && x.Formats[0].YAML:
		// Converting a list takes many times its size.
		return func() {}, x.ticket.reserve(x.context(), unbounded)
	case x.readsCollection():
		return func() {}, x.ticket.reserve(x.context(), listBuffers)
	}
	// Most single objects need no reservation, but which do shows only once they are in memory.
	loading := x.proxy.loading[x.class()]
	if err := loading.Acquire(x.context(), 1); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { loading.Release(1) }), nil
}
