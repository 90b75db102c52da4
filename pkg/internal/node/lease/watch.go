package lease

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/selector"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const (
	// maxQueuedEvents bounds the local versions that wait for one slow watch.
	maxQueuedEvents = 256

	errLocalEnded wire.ExpiredError = "a Lease that was local is upstream's again; list again"
	errTooSlow    wire.ExpiredError = "this watch has fallen behind a local Lease; list again"
)

// watch is an open watch, from upstream or from the cache, that is also sent the local versions.
type watch struct {
	*Transformer
	stream wire.Stream
	filter *selector.Filter
	queue  chan *object
}

// Wrap implements proxy.Transformer.
func (t *Transformer) Wrap(stream wire.Stream, options request.Options) wire.Stream {
	all := request.Query{Resource: leases, Form: request.Whole}
	filter, understood := selector.NewFilter(all, t.query, true)
	if !understood {
		return stream
	}
	w := &watch{Transformer: t, stream: stream, filter: filter, queue: make(chan *object, maxQueuedEvents)}
	stream.Run = func(send func(wire.Frame) error) error { return w.run(options, send) }
	return stream
}

func (w *watch) run(options request.Options, send func(wire.Frame) error) error {
	w.open(options)
	var sending sync.Mutex
	var sender sync.WaitGroup
	sendLocal := func() {
		for local := range w.queue {
			frame, err := w.frameOf(wire.Modified, local)
			if err == nil {
				sending.Lock()
				err = send(frame)
				sending.Unlock()
			}
			if err != nil {
				w.stream.Stop(wire.ErrExpired)
			}
		}
	}
	// The cache first sends the events that the client has missed, and then an empty frame. A local version must wait
	// for that, or a client that resumed from it would pass over them.
	replaying := w.offline
	if !replaying {
		sender.Go(sendLocal)
	}
	defer sender.Wait()
	defer w.close()
	return w.stream.Run(func(frame wire.Frame) error {
		sending.Lock()
		defer sending.Unlock()
		if replaying {
			if replaying = frame.Event.Type != ""; !replaying {
				sender.Go(sendLocal)
			}
			return send(frame)
		}
		frame, err := w.correct(frame)
		if err != nil {
			return err
		}
		return send(frame)
	})
}

// open also queues the local versions that the client does not have yet.
func (w *watch) open(options request.Options) {
	k := w.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	k.watches[w] = struct{}{}
	// Upstream's initial events are still to come, and will be corrected. The cache's have been sent.
	if options.WantsInitialEvents() && !w.offline {
		return
	}
	for _, e := range k.entries {
		switch {
		case e.local == nil || !inScope(e.key, w.scope):
		case e.local.rv <= options.RV:
			w.shown[e.key] = e.local.rv
		default:
			w.offer(e.local)
		}
	}
}

func (w *watch) close() {
	w.keeper.mu.Lock()
	defer w.keeper.mu.Unlock()
	delete(w.keeper.watches, w)
	close(w.queue)
}

// offer needs the Keeper's lock.
func (w *watch) offer(local *object) {
	if !inScope(local.key(), w.scope) || w.shown[local.key()] == local.rv {
		return
	}
	if selected, _ := w.filter.Keeps(local.item); !selected {
		return
	}
	select {
	case w.queue <- local:
		w.shown[local.key()] = local.rv
	default:
		w.stream.Stop(errTooSlow)
	}
}

// correct learns from one of upstream's frames, and returns what is to be sent for it, which may be no bytes.
func (w *watch) correct(frame wire.Frame) (wire.Frame, error) {
	k, event := w.keeper, frame.Event
	if event.Type != wire.Added && event.Type != wire.Modified && event.Type != wire.Deleted {
		return frame, nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	e, seen := w.observe(event.Object.Item)
	switch {
	case e == nil:
	case event.Type == wire.Deleted:
		// With a label selector, the Lease may only have lost a label. An older event is history.
		if w.query.Labels == "" && (e.upstream == nil || seen.rv >= e.upstream.rv) {
			e.observeAbsence()
		}
		delete(w.shown, e.key)
	case e.local != nil && w.shown[e.key] == e.local.rv:
		return wire.Frame{}, nil
	case e.local != nil:
		w.shown[e.key] = e.local.rv
		return w.frameOf(event.Type, e.local)
	}
	return frame, nil
}

func (w *watch) frameOf(eventType wire.EventType, o *object) (wire.Frame, error) {
	item, err := o.in(w.stream.Encoding)
	event := wire.Event{Type: eventType, Object: wire.Object{Type: leaseType, Item: item}}
	if err != nil {
		return wire.Frame{}, err
	}
	return wire.Frame{Bytes: event.Append(nil), Event: event}, nil
}

// publish sends a new local version to the watches that select it. It needs k.mu.
func (k *Keeper) publish(local *object) {
	for w := range k.watches {
		w.offer(local)
	}
}

// expireWatches makes the clients that have a local version of the Lease list again. It needs k.mu.
func (k *Keeper) expireWatches(key types.NamespacedName) {
	for w := range k.watches {
		if isLocal(w.shown[key]) {
			w.stream.Stop(errLocalEnded)
		}
	}
}
