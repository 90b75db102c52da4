package proxy

import (
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// recordWatch gives the cache each event just before the client.
func (x *exchange) recordWatch(a *answer) error {
	if a.code != http.StatusOK {
		x.recordFailure(a.code)
		return nil
	}
	// Bare Table rows do not say which objects they stand for.
	if !x.parseEvents(a) || x.BareRows {
		return nil
	}
	expire := func() { x.stop(wire.ErrExpired) }
	x.recording = x.proxy.Cache.BeginWatch(x.client(), x.Query, x.Options, a.events.Encoding, expire)
	x.recorded = x.recording != nil
	run := a.events.Run
	a.events.Run = func(send func(wire.Frame) error) error {
		return run(func(frame wire.Frame) error {
			if x.recording != nil && !x.recordFrame(frame) {
				x.stopRecording()
			}
			return send(frame)
		})
	}
	return nil
}

// recordFrame reports whether the recording can go on.
func (x *exchange) recordFrame(frame wire.Frame) bool {
	event := frame.Event
	if event.Type == "" {
		return !frame.Unparsed
	}
	form, ok := x.FormOf(event.Object.Type)
	// A bookmark says only how far the watch has come, which it may do in any form.
	inForm := ok && form == x.Query.Form || event.Type == wire.Bookmark && x.Query.Form != request.Whole
	return inForm && x.recording.Record(event) == nil
}

func (x *exchange) stopRecording() {
	if x.recording != nil {
		x.recording.Close()
		x.recording = nil
	}
}
