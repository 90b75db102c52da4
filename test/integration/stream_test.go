package integration

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
)

type event struct {
	Type   watch.EventType
	Object *unstructured.Unstructured
}

func (e event) endsInitialEvents() bool {
	return e.Type == watch.Bookmark && e.Object.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true"
}

func (e event) isGone() bool {
	code, _, _ := unstructured.NestedInt64(e.Object.Object, "code")
	return e.Type == watch.Error && code == http.StatusGone
}

// stream is an open watch.
type stream struct {
	t      *testing.T
	code   int
	header http.Header
	events chan event
	// err is why events was closed.
	err   error
	close context.CancelFunc
}

func watching(path, rv string) string { return query(path, "watch", "true", "resourceVersion", rv) }

func streamed(path string) string {
	return query(path, "watch", "true", "sendInitialEvents", "true", "resourceVersionMatch", "NotOlderThan", "allowWatchBookmarks", "true")
}

// watch opens a watch that must be accepted.
func (c client) watch(path string) *stream {
	c.t.Helper()
	s := c.tryWatch(path)
	if s.code != http.StatusOK {
		c.t.Fatalf("watch %s: got %d", path, s.code)
	}
	return s
}

func (c client) tryWatch(path string) *stream {
	c.t.Helper()
	ctx, cancel := context.WithCancel(c.t.Context())
	timer := time.AfterFunc(patience, cancel)
	raw, err := c.open(ctx, http.MethodGet, path, nil) //nolint:bodyclose // The reader below closes it.
	timer.Stop()
	check(c.t, err)
	s := &stream{t: c.t, code: raw.StatusCode, header: raw.Header, events: make(chan event, 4096), close: cancel}
	go func() {
		defer close(s.events)
		defer raw.Body.Close()
		read := eventReader(mediaTypeOf(raw.Header), raw.Body)
		for s.code == http.StatusOK {
			var e event
			if e, s.err = read(); s.err != nil {
				return
			}
			select {
			case s.events <- e:
			case <-ctx.Done():
				return
			}
		}
	}()
	return s
}

func eventReader(mediaType string, body io.Reader) func() (event, error) {
	decoder := json.NewDecoder(body)
	return func() (e event, err error) {
		var frame metav1.WatchEvent
		if mediaType == asProtobuf {
			err = readProtobufFrame(body, &frame)
		} else {
			err = decoder.Decode(&frame)
		}
		if err == nil {
			e.Type = watch.EventType(frame.Type)
			e.Object, err = decode(mediaType, frame.Object.Raw)
		}
		return e, err
	}
}

func readProtobufFrame(body io.Reader, frame *metav1.WatchEvent) error {
	var size uint32
	if err := binary.Read(body, binary.BigEndian, &size); err != nil {
		return err
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(body, data); err != nil {
		return err
	}
	return frame.Unmarshal(data)
}

func (s *stream) next() event {
	s.t.Helper()
	select {
	case e, open := <-s.events:
		if !open {
			s.t.Fatalf("the watch ended: %v", s.err)
		}
		return e
	case <-time.After(patience):
		s.t.Fatal("the watch sent nothing")
		return event{}
	}
}

func (s *stream) want(eventType watch.EventType, name string) event {
	s.t.Helper()
	e := s.next()
	for e.Type == watch.Bookmark {
		e = s.next()
	}
	if e.Type != eventType || e.Object.GetName() != name {
		s.t.Fatalf("want %s %s, got %s %v", eventType, name, e.Type, e.Object)
	}
	return e
}

// until reads up to the event with that resourceVersion.
func (s *stream) until(rv string) {
	s.t.Helper()
	for e := s.next(); e.Object.GetResourceVersion() != rv; e = s.next() {
		if e.Type == watch.Error {
			s.t.Fatalf("the watch failed: %v", e.Object)
		}
	}
}

// initial reads a streamed list, and returns its objects by namespace and name, and its closing bookmark.
func (s *stream) initial() (map[string]*unstructured.Unstructured, event) {
	s.t.Helper()
	objects := map[string]*unstructured.Unstructured{}
	for {
		switch e := s.next(); {
		case e.endsInitialEvents():
			return objects, e
		case e.Type == watch.Added:
			dropNulls(e.Object.Object)
			objects[e.Object.GetNamespace()+"/"+e.Object.GetName()] = e.Object
		case e.Type != watch.Bookmark:
			s.t.Fatalf("a streamed list sent %s %v", e.Type, e.Object)
		}
	}
}

// wantHeld expects the watch to stay open and to send no more than bookmarks.
func (s *stream) wantHeld() {
	s.t.Helper()
	for enough := time.After(time.Second); ; {
		select {
		case e, open := <-s.events:
			if !open || e.Type != watch.Bookmark {
				s.t.Fatalf("want a silent open watch, got %s %v (open: %t)", e.Type, e.Object, open)
			}
		case <-enough:
			return
		}
	}
}

// wantEnd expects the watch to end cleanly within the bound.
func (s *stream) wantEnd(bound time.Duration) {
	s.t.Helper()
	for deadline := time.After(bound); ; {
		select {
		case _, open := <-s.events:
			if open {
				continue
			}
			if !errors.Is(s.err, io.EOF) {
				s.t.Fatalf("the watch broke off: %v", s.err)
			}
			return
		case <-deadline:
			s.t.Fatalf("the watch is still open after %v", bound)
		}
	}
}

// streamList reads a streamed list to its closing bookmark, and hangs up.
func (c client) streamList(path string) map[string]*unstructured.Unstructured {
	c.t.Helper()
	s := c.watch(streamed(path))
	defer s.close()
	objects, _ := s.initial()
	return objects
}
