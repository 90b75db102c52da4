package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// isNode reports whether the client has this node's identity.
func (x *exchange) isNode(client cache.Client) bool {
	p := x.proxy
	node, _ := p.Identities.Node()
	return client.Identity == node.ID || client.IsNodeIdentity && p.Identities.Name(client.Identity) == "system:node:"+p.NodeName()
}

// lens returns nil if the client is shown upstream's objects as they are.
func (x *exchange) lens(client cache.Client) *rewrite.Lens {
	if !x.info.Verb.IsRead() || x.rehearsed != nil {
		return nil
	}
	return x.proxy.Rewriter.For(x.info.Query, x.info.UserAgent == "kubelet" && x.isNode(client))
}

// rewriteResponse comes after the recorder, which so sees upstream's own bytes.
func (x *exchange) rewriteResponse(client cache.Client, resp *http.Response) error {
	lens := x.lens(client)
	encoding, ok := wire.EncodingOf(resp.Header.Get("Content-Type"))
	switch {
	case lens == nil || !ok || resp.StatusCode != http.StatusOK:
		return nil
	case x.info.Verb == request.Watch:
		if tap, ok := resp.Body.(*watchTap); ok {
			resp.Body = x.rewriteWatch(client, lens.Stream(x.info.Options, encoding), tap)
		}
		return nil
	case !lens.Active():
		return nil
	}
	// A list that is too large for this is corrected by the watch that follows it.
	body, err := peekResponse(resp)
	if body = lens.Body(encoding, body, x.info.Verb == request.List); body != nil {
		resp.Header.Del("Content-Encoding")
		resp.Header.Set("Content-Length", strconv.Itoa(len(body)))
		resp.Body, resp.ContentLength = readCloser{bytes.NewReader(body), resp.Body}, int64(len(body))
	}
	return err
}

// rewrittenWatch merges upstream's frames with corrections, which come at times of their own.
type rewrittenWatch struct {
	*io.PipeReader
	x        *exchange
	client   cache.Client
	tap      *watchTap
	recorded bool
	cancel   context.CancelFunc
	running  sync.WaitGroup

	// mu keeps whole frames apart, and the stream's position still during a correction.
	mu     sync.Mutex
	stream *rewrite.Stream
	out    *io.PipeWriter
	// listed is closed when corrections may begin.
	listed chan struct{}
}

func (x *exchange) rewriteWatch(client cache.Client, stream *rewrite.Stream, tap *watchTap) io.ReadCloser {
	ctx, cancel := context.WithCancel(x.r.Context())
	w := &rewrittenWatch{x: x, client: client, tap: tap, recorded: tap.watch != nil, stream: stream, cancel: cancel, listed: make(chan struct{})}
	w.PipeReader, w.out = io.Pipe()
	changed := stream.Changed()
	w.running.Go(w.relay)
	w.running.Go(func() { w.correct(ctx, changed) })
	return w
}

func (w *rewrittenWatch) Close() error {
	w.cancel()
	err := errors.Join(w.PipeReader.Close(), w.tap.source.Close())
	w.running.Wait()
	w.tap.stopRecording()
	return err
}

func (w *rewrittenWatch) relay() {
	defer w.out.Close()
	listed := sync.OnceFunc(func() { close(w.listed) })
	if !w.x.info.WatchList {
		listed()
	}
	for frames := wire.NewWatchReader(w.tap.encoding, w.tap); ; {
		frame, event, err := frames.Next()
		w.mu.Lock()
		if err != nil {
			// What cannot be parsed is relayed as it comes, with nothing put in between.
			_, _ = io.Copy(w.out, io.MultiReader(bytes.NewReader(frames.Unparsed()), w.tap))
			_ = w.out.Close()
		} else if _, err = w.out.Write(w.stream.Event(frame, event)); !w.stream.Listing() {
			listed()
		}
		w.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func (w *rewrittenWatch) correct(ctx context.Context, changed <-chan struct{}) {
	select {
	case <-w.listed:
	case <-ctx.Done():
		return
	}
	// A client that resumes may have missed a change. One that starts afresh has not.
	due := !w.x.info.WantsInitialEvents()
	for ; ; due = true {
		if due && w.stream.MayDiffer() && w.sendCorrections(ctx) != nil {
			// The client resumes, and is corrected then.
			_ = w.out.Close()
			return
		}
		select {
		case <-changed:
			changed = w.stream.Changed()
		case <-ctx.Done():
			return
		}
	}
}

func (w *rewrittenWatch) sendCorrections(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	frames, err := w.stream.Corrections(func(visit func(wire.Item) error) error { return w.scan(ctx, visit) })
	if err != nil && w.x.proxy.Pool.IsOnline() && ctx.Err() == nil {
		frames = errorEvent(w.tap.encoding, errRelist.Error())
	}
	if frames != nil {
		_, _ = w.out.Write(frames)
	}
	return err
}

// scan visits upstream's objects: from this watch's own view if that has kept up with it.
func (w *rewrittenWatch) scan(ctx context.Context, visit func(wire.Item) error) error {
	p, key := w.x.proxy, cache.Key{Identity: w.client.Identity, Query: w.x.info.Query}
	if w.recorded && p.Cache.IsCurrent(ctx, key) {
		var failure error
		_, err := p.Cache.Scan(key, func(_ wire.Meta, item wire.Item) { failure = errors.Join(failure, visit(item)) })
		return errors.Join(err, failure)
	}
	_, err := p.Client.List(ctx, fetch.ForQuery(w.x.caller.Credential, key.Query, w.tap.encoding), visit)
	return err
}

// correctHeld sends a held watch its corrections, and reports whether it can go on.
func (x *exchange) correctHeld(client cache.Client, stream *rewrite.Stream, encoding wire.Encoding) bool {
	if !stream.MayDiffer() {
		return true
	}
	var frames []byte
	err := x.proxy.Cache.Read(client, cache.Read{Query: x.info.Query}, func(answer *cache.Answer) (err error) {
		frames, err = stream.Corrections(func(visit func(wire.Item) error) error {
			return answer.Scan(func(_ []byte, item wire.Item) error { return visit(item) })
		})
		return err
	})
	if err != nil {
		frames = errorEvent(encoding, errRelist.Error())
	}
	_, writeErr := x.w.Write(frames)
	return err == nil && writeErr == nil
}
