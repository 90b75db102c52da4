//go:build faults

package integration

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// load changes objects upstream, and has clients of several kinds follow them through Holdfast.
type load struct {
	f       *fixture
	dice    dice
	readers []*loadReader
}

// loadReader is one client and its view.
type loadReader struct {
	client
	path string
	// follow makes one round of requests.
	follow func(*loadReader, context.Context)
	// position is where its watch resumes.
	position string
	receipts []receipt
	// stored is the version that its view had when last checked.
	stored uint64
}

// receipt says when a client was sent a version.
type receipt struct {
	rv string
	at time.Time
}

// newLoad returns once every view is on disk.
func (f *fixture) newLoad() *load {
	f.t.Helper()
	f.putAll(five...)
	l := &load{f: f, dice: newDice(f.t, 100), readers: []*loadReader{
		{client: f.operator, path: f.configMaps(), follow: (*loadReader).listAndWatch},
		{client: f.as(f.addReader("watcher")).accepting(asProtobuf), path: labelled(f.configMaps(), "tier=web"), follow: (*loadReader).listAndWatch},
		{client: f.as(f.addReader("poller")), path: f.configMaps(), follow: (*loadReader).poll},
	}}
	for _, r := range l.readers {
		r.warm(r.path)
	}
	f.settle()
	return l
}

// addBulk adds a view that takes several commits to replace, and a client that has it replaced again and again.
func (l *load) addBulk() {
	f := l.f
	for i := range 9 {
		f.create(f.path("secrets"), &corev1.Secret{ObjectMeta: named("bulk-" + strconv.Itoa(i)), Data: map[string][]byte{"value": make([]byte, 500<<10)}})
	}
	bulk := &loadReader{client: f.operator.accepting(asProtobuf), path: f.path("secrets"), follow: (*loadReader).listInEachEncoding}
	bulk.warm(bulk.path)
	l.readers = append(l.readers, bulk)
	f.settle()
}

// during applies the load for as long as the action takes.
func (l *load) during(action func()) {
	ctx, stop := context.WithCancel(l.f.t.Context())
	var group sync.WaitGroup
	defer group.Wait()
	defer stop()
	group.Go(func() { repeat(ctx, 15*time.Millisecond, l.change) })
	for _, r := range l.readers {
		r.receipts = nil
		group.Go(func() { repeat(ctx, 100*time.Millisecond, func() { r.follow(r, ctx) }) })
	}
	action()
}

func (l *load) change() {
	f, d := l.f, l.dice
	object := newConfigMap("churn-"+strconv.Itoa(d.IntN(40)), strings.Repeat("x", d.IntN(8<<10)))
	object.Labels = map[string]string{"tier": pick(d, "web", "db")}
	ctx, configMaps := f.t.Context(), f.api.CoreV1().ConfigMaps(f.ns)
	_, err := configMaps.Update(ctx, object, metav1.UpdateOptions{})
	if err != nil {
		_, err = configMaps.Create(ctx, object, metav1.CreateOptions{})
	} else if d.oneIn(4) {
		err = configMaps.Delete(ctx, object.Name, metav1.DeleteOptions{})
	}
	if err != nil {
		f.t.Error(err)
	}
}

// list returns the version of a whole list, read in pages, or "" if Holdfast went away.
func (r *loadReader) list() string {
	for token := ""; ; {
		page, err := r.try(http.MethodGet, query(r.path, "limit", "15", "continue", token), nil)
		if err != nil || page.code != http.StatusOK {
			return ""
		}
		if token = page.continueToken(); token == "" {
			r.receipts = append(r.receipts, receipt{page.rv(), time.Now()})
			return page.rv()
		}
	}
}

func (r *loadReader) poll(context.Context) { r.list() }

// listAndWatch resumes where it was, as a reflector does, even if Holdfast has lost that much.
func (r *loadReader) listAndWatch(ctx context.Context) {
	if r.position == "" {
		if r.position = r.list(); r.position == "" {
			return
		}
	}
	raw, err := r.open(ctx, http.MethodGet, query(watching(r.path, r.position), "timeoutSeconds", "10"), nil)
	if err != nil {
		return
	}
	defer raw.Body.Close()
	for read := eventReader(mediaTypeOf(raw.Header), raw.Body); raw.StatusCode == http.StatusOK; {
		e, err := read()
		if err != nil {
			return
		}
		if e.Type == watch.Error {
			r.position = ""
			return
		}
		r.position = e.Object.GetResourceVersion()
		r.receipts = append(r.receipts, receipt{r.position, time.Now()})
	}
}

// listInEachEncoding keeps no receipts, since a very large list is stored as soon as the disk allows.
func (r *loadReader) listInEachEncoding(ctx context.Context) {
	for _, accept := range encodings {
		if ctx.Err() == nil {
			_, _ = r.accepting(accept).try(http.MethodGet, r.path, nil)
		}
	}
}

// wantSurvived checks, offline, that each view is a true snapshot, has not gone
// back, and holds what was due on disk at a crash. It returns how many receipts were due.
func (l *load) wantSurvived(crashed time.Time) (due int) {
	f := l.f
	f.t.Helper()
	for _, r := range l.readers {
		least := r.stored
		for _, sent := range r.receipts {
			if crashed.Sub(sent.at) > durableBound {
				least, due = max(least, number(f.t, sent.rv)), due+1
			}
		}
		if r.stored = number(f.t, f.wantSnapshot(r.client, r.path).rv()); r.stored < least {
			f.t.Fatalf("%s is at version %d, but %d was due on disk", r.path, r.stored, least)
		}
	}
	wantEqual(f.t, "the damage found", f.status().Cache.Damaged, 0)
	return due
}

// awaitCurrent waits until the views, with no client's help, have all that their clients were sent.
func (l *load) awaitCurrent() {
	l.f.t.Helper()
	l.f.cutOnceStored(func() error {
		for _, r := range l.readers {
			if len(r.receipts) == 0 {
				continue
			}
			sent := number(l.f.t, r.receipts[len(r.receipts)-1].rv)
			if stored := number(l.f.t, l.f.wantSnapshot(r.client, r.path).rv()); stored < sent {
				return fmt.Errorf("%s is at version %d, and its client at %d", r.path, stored, sent)
			}
		}
		return nil
	})
}
