package proxy

import (
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func podShares(name string) []shareKey { return []shareKey{{kind: onePod, id: name}, {kind: allPods}} }

var shortRequest = demand{usage: usage{short: 1}, blockedFor: func() time.Duration { return 0 }}

// fill admits requests until one is refused.
func fill(l *limiter, keys []shareKey, d demand) (tickets []*ticket) {
	for {
		t, err := l.admit(keys, d)
		if err != nil {
			return tickets
		}
		tickets = append(tickets, t)
	}
}

func TestNoNumberOfPodsTakesTheNodesShare(t *testing.T) {
	l := newLimiter()
	var tickets []*ticket
	for pod := range 100 {
		taken := fill(l, podShares(strconv.Itoa(pod)), shortRequest)
		if len(taken) != onePod.limit.short && len(tickets) < allPods.limit.short {
			t.Errorf("pod %d took %d", pod, len(taken))
		}
		tickets = append(tickets, taken...)
	}
	if len(tickets) != allPods.limit.short {
		t.Errorf("the pods took %d", len(tickets))
	}
	node := fill(l, []shareKey{{kind: oneNodeIdentity}}, shortRequest)
	watches := fill(l, podShares("0"), demand{usage: usage{longRunning: 1}})
	if len(node) != oneNodeIdentity.limit.short || len(watches) != onePod.limit.longRunning {
		t.Errorf("the node took %d, and a pod opened %d watches", len(node), len(watches))
	}
	for _, ticket := range slices.Concat(tickets, node, watches) {
		ticket.release()
	}
	if len(l.shares) != 0 {
		t.Errorf("%d shares are left", len(l.shares))
	}
}

func TestAnswersThatHaveEachBufferedAPartAllFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter()
		budget := onePod.limit.answerBytes
		done := make(chan error)
		const answers = 10
		for range answers {
			ticket, _ := l.admit(podShares("pod"), shortRequest)
			go func() {
				var err error
				for size := budget / answers; size < 2*budget && err == nil; size *= 2 {
					err = ticket.reserve(t.Context(), size)
					// This is longer than unreadAfter, as on a thin link. Only a blocked write counts as unread.
					time.Sleep(time.Minute)
				}
				ticket.release()
				done <- err
			}()
		}
		for range answers {
			if err := <-done; err != nil {
				t.Error(err)
			}
		}
		if len(l.shares) != 0 {
			t.Errorf("%d shares are left", len(l.shares))
		}
	})
}

func TestNoAnswerWaitsLongForOneThatIsNotRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := newLimiter(), time.Now()
		stalled := demand{usage: usage{short: 1}, blockedFor: func() time.Duration { return time.Since(began) }}
		unread, _ := l.admit(podShares("pod"), stalled)
		waiting, _ := l.admit(podShares("pod"), shortRequest)
		others, _ := l.admit(podShares("other"), shortRequest)
		if unread.tryReserve(unbounded) != nil || others.tryReserve(unbounded) != nil {
			t.Fatal("a caller's first answer was refused for its size")
		}
		if err := waiting.reserve(t.Context(), unbounded); !isLimit(err) || time.Since(began) != unreadAfter {
			t.Errorf("after %v the second got %v", time.Since(began), err)
		}
		unread.unreserve()
		if err := waiting.tryReserve(unbounded); err != nil {
			t.Errorf("once the first was read, the second got %v", err)
		}
	})
}
