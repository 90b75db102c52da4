package upstream

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

// queueTime is longer than every timeout of this package.
const queueTime = 2 * time.Minute

// fillQueue has the first server send, on a connection of its own, what takes queueTime to arrive. The function that it
// returns requires that all of it does.
func (f *fixture) fillQueue() (wantDelivered func()) {
	const size = 1_000_000
	link := &bottleneck{bytesPerSecond: size / int(queueTime.Seconds())}
	f.handle(func(w http.ResponseWriter, _ *http.Request) {
		f.set(func() { f.downlink, f.handler = link, nil })
		f.second.set(func() { f.second.downlink = link })
		_, _ = w.Write(make([]byte, size))
	})
	done := make(chan error, 1)
	go func() {
		resp, err := f.pool.Do(f.request(http.MethodGet, nil), Credential{Certificate: newCertificate(f.t)}, Watch)
		if err == nil {
			defer resp.Body.Close()
			_, err = io.CopyN(io.Discard, resp.Body, size)
		}
		done <- err
	}()
	time.Sleep(time.Second)
	return func() { must(f.t, <-done) }
}

// chatter keeps a watch, on a connection of its own, delivering a little all the time.
func (f *fixture) chatter(server *fakeServer) {
	server.handle(func(w http.ResponseWriter, r *http.Request) {
		server.handle(nil)
		for sleep(r.Context(), 200*time.Millisecond) {
			_, _ = w.Write([]byte("{}"))
			_ = http.NewResponseController(w).Flush()
		}
	})
	resp, err := f.pool.Do(f.request(http.MethodGet, nil), Credential{Certificate: newCertificate(f.t)}, Watch) //nolint:bodyclose // The goroutine does.
	must(f.t, err)
	go func() {
		defer resp.Body.Close()
		_, _ = io.Copy(io.Discard, resp.Body)
	}()
}

func TestARequestOutwaitsAnotherConnectionsBulk(t *testing.T) {
	for name, prepare := range map[string]func(*fixture){
		"on an open connection": (*fixture).warm,
		"on a new connection":   func(*fixture) {},
	} {
		t.Run(name, func(t *testing.T) {
			overBothProtocols(t, func(f *fixture) {
				prepare(f)
				wantDelivered := f.fillQueue()
				must(f.t, f.do(f.request(http.MethodPost, nil), Write))
				wantDelivered()
				f.wantNoOutage()
			})
		})
	}
}

func TestARequestOutwaitsAnotherServersBulk(t *testing.T) {
	setup{twoServers: true}.run(t, func(f *fixture) {
		wantDelivered := f.fillQueue()
		resp, err := f.pool.servers[1].do(&request{Request: f.request(http.MethodPost, nil), kind: Write})
		must(f.t, err)
		resp.Body.Close()
		wantDelivered()
		f.wantNoOutage()
	})
}

func TestAnIdleConnectionOutwaitsAnotherConnectionsBulk(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.handle(afterFirstByte(func(http.ResponseWriter, *http.Request) { time.Sleep(2 * queueTime) }))
		watched := make(chan error)
		go func() { watched <- f.do(f.request(http.MethodGet, nil), Watch) }()
		synctest.Wait()
		f.fillQueue()()
		must(f.t, <-watched)
	})
}

func TestAStrandedConnectionIsReplacedWhileOthersWork(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.warm()
		f.restore()
		f.chatter(f.fakeServer)
		started := time.Now()
		must(f.t, f.get())
		if took := time.Since(started); took > 2*answerBound {
			f.t.Errorf("took %v", took)
		}
		f.wantNoOutage()
	})
}

func TestReadsAreTriedAgainIfTheirConnectionIsGivenUpAfterAQueue(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.warm()
		f.restore()
		wantDelivered := f.fillQueue()
		// One read gives the connection up. The others only see it close.
		const reads = 3
		results := make(chan error, reads)
		for range reads {
			go func() { results <- f.get() }()
			time.Sleep(time.Second + checkEvery/reads)
		}
		for range reads {
			must(f.t, <-results)
		}
		wantDelivered()
		f.wantNoOutage()
	})
}

func TestAStrandedWatchEndsWithinAMinuteWhileOthersWork(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.handle(afterFirstByte(hang))
		started, watched := time.Now(), make(chan error)
		go func() { watched <- f.do(f.request(http.MethodGet, nil), Watch) }()
		synctest.Wait()
		f.restore()
		f.chatter(f.fakeServer)
		err := <-watched
		if took := time.Since(started); took > time.Minute {
			f.t.Errorf("took %v", took)
		}
		f.wantOtherError(err)
	})
}

func TestABusyServerDoesNotHideADeadOne(t *testing.T) {
	setup{twoServers: true}.run(t, func(f *fixture) {
		f.warm()
		f.handle(resetStream)
		f.chatter(f.second)
		f.drop()
		started := time.Now()
		must(f.t, f.get())
		if took := time.Since(started); took > answerBound || f.pool.servers[0].isAvailable() {
			f.t.Errorf("took %v; available: %v", took, f.pool.servers[0].isAvailable())
		}
	})
}

func TestATimeoutLeavesOutOnlyTheTimeBehindAQueue(t *testing.T) {
	const timeout = 10 * time.Second
	for name, c := range map[string]struct {
		load        func(*fixture)
		least, most time.Duration
	}{
		"idle":   {func(*fixture) {}, timeout, timeout},
		"busy":   {func(f *fixture) { f.chatter(f.fakeServer) }, timeout, timeout},
		"queued": {func(f *fixture) { f.fillQueue() }, queueTime, queueTime + 2*timeout},
	} {
		t.Run(name, func(t *testing.T) {
			overBothProtocols(t, func(f *fixture) {
				c.load(f)
				started := time.Now()
				ctx, cancel := f.pool.WithTimeout(f.t.Context(), timeout)
				defer cancel()
				<-ctx.Done()
				if took := time.Since(started); took < c.least || took > c.most || !errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
					f.t.Errorf("ended after %v with %v", took, context.Cause(ctx))
				}
			})
		})
	}
}

func TestATimeoutStartsAgainWithEachProgress(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		ctx, progress, cancel := f.pool.WithProgressTimeout(f.t.Context(), time.Minute)
		defer cancel()
		for range 20 {
			time.Sleep(time.Minute - time.Second)
			progress()
		}
		last := time.Now()
		<-ctx.Done()
		if took := time.Since(last); took != time.Minute {
			f.t.Errorf("ended %v after the last progress", took)
		}
	})
}
