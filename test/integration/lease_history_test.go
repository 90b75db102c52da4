package integration

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

// leaseValue is one version of a Lease. In the model's state, an empty version or renewTime is one not yet seen.
type leaseValue struct{ version, holder, renewTime string }

func valueOf(l *coordinationv1.Lease) leaseValue {
	return leaseValue{l.ResourceVersion, *l.Spec.HolderIdentity, l.Spec.RenewTime.UTC().Format(metav1.RFC3339Micro)}
}

type leaseOpKind string

const (
	leaseRead     leaseOpKind = "read"
	leaseWritten  leaseOpKind = "written"
	leaseConflict leaseOpKind = "conflict"
	// leaseInDoubt is a write that got no answer, or a 503. It may take effect at any later time, or never.
	leaseInDoubt leaseOpKind = "in doubt"
	// leaseCrash may lose renewals, but not the holder.
	leaseCrash leaseOpKind = "crash"
	// leaseEnd follows all answers. The writes in doubt that never took effect are ordered after it.
	leaseEnd leaseOpKind = "end"
)

type leaseOp struct {
	kind leaseOpKind
	// quoted is the version that a write is to replace, and is empty for a create.
	quoted string
	value  leaseValue
}

type leaseState struct {
	leaseValue
	// replaced is the version that an unseen one is known to differ from.
	replaced      string
	exists, ended bool
}

// step is a register with compare-and-swap.
func (s leaseState) step(op leaseOp) (bool, leaseState) {
	quotesCurrent := s.exists == (op.quoted != "") && op.quoted == s.version
	switch op.kind {
	case leaseRead:
		sameVersion := s.version == op.value.version || s.version == "" && op.value.version != s.replaced
		sameValue := s.holder == op.value.holder && (s.renewTime == "" || s.renewTime == op.value.renewTime)
		return s.exists && sameVersion && sameValue, leaseState{leaseValue: op.value, exists: true}
	case leaseWritten:
		return quotesCurrent && op.value.version != op.quoted, leaseState{leaseValue: op.value, exists: true}
	case leaseConflict:
		return !quotesCurrent, s
	case leaseInDoubt:
		if s.ended {
			return true, s
		}
		op.value.version = ""
		return quotesCurrent, leaseState{leaseValue: op.value, replaced: op.quoted, exists: true}
	case leaseCrash:
		return true, leaseState{leaseValue: leaseValue{holder: s.holder}, replaced: s.version, exists: s.exists}
	}
	return true, leaseState{ended: true}
}

// leaseHistory records the operations on one Lease.
type leaseHistory struct {
	mu    sync.Mutex
	began time.Time
	ops   []porcupine.Operation
}

func (h *leaseHistory) add(called time.Time, op leaseOp) {
	h.mu.Lock()
	defer h.mu.Unlock()
	returned := int64(time.Since(h.began))
	if op.kind == leaseInDoubt {
		returned = math.MaxInt64
	}
	h.ops = append(h.ops, porcupine.Operation{Input: op, Call: int64(called.Sub(h.began)), Return: returned})
}

// check fails unless the history is linearizable, and no version stands for two values.
func (h *leaseHistory) check() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	values := map[string]leaseValue{}
	for _, o := range h.ops {
		if op := o.Input.(leaseOp); op.kind == leaseRead || op.kind == leaseWritten {
			if earlier, seen := values[op.value.version]; seen && earlier != op.value {
				return fmt.Errorf("one version is both %v and %v", earlier, op.value)
			}
			values[op.value.version] = op.value
		}
	}
	model := porcupine.Model{
		Init: func() any { return leaseState{} },
		Step: func(state, op, _ any) (bool, any) { return state.(leaseState).step(op.(leaseOp)) },
	}
	end := porcupine.Operation{Input: leaseOp{kind: leaseEnd}, Call: math.MaxInt64 - 2, Return: math.MaxInt64 - 1}
	if result := porcupine.CheckOperationsTimeout(model, append(slices.Clone(h.ops), end), patience); result != porcupine.Ok {
		return fmt.Errorf("the verdict is %q for %v", result, h.ops)
	}
	return nil
}

// recordedLeases is a client of Leases that adds to a history.
type recordedLeases struct {
	coordinationclient.LeaseInterface
	history *leaseHistory
	// beforeUpdate is given the version that the update quotes.
	beforeUpdate func(quoted string)
}

func (r recordedLeases) Leases(string) coordinationclient.LeaseInterface { return r }

func (r recordedLeases) Get(ctx context.Context, name string, o metav1.GetOptions) (*coordinationv1.Lease, error) {
	called := time.Now()
	l, err := r.LeaseInterface.Get(ctx, name, o)
	if err == nil {
		r.history.add(called, leaseOp{kind: leaseRead, value: valueOf(l)})
	}
	return l, err
}

func (r recordedLeases) Create(ctx context.Context, l *coordinationv1.Lease, o metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return r.record(l, func() (*coordinationv1.Lease, error) { return r.LeaseInterface.Create(ctx, l, o) })
}

func (r recordedLeases) Update(ctx context.Context, l *coordinationv1.Lease, o metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	r.beforeUpdate(l.ResourceVersion)
	return r.record(l, func() (*coordinationv1.Lease, error) { return r.LeaseInterface.Update(ctx, l, o) })
}

func (r recordedLeases) record(sent *coordinationv1.Lease, write func() (*coordinationv1.Lease, error)) (*coordinationv1.Lease, error) {
	called, op := time.Now(), leaseOp{kind: leaseInDoubt, quoted: sent.ResourceVersion, value: valueOf(sent)}
	written, err := write()
	if err == nil {
		op.kind, op.value.version = leaseWritten, written.ResourceVersion
	} else if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		op.kind = leaseConflict
	}
	r.history.add(called, op)
	return written, err
}

func TestLeaseModelRejectsBadHistories(t *testing.T) {
	t.Parallel()
	a1, a2, b2, b3 := leaseValue{"1", "a", "t1"}, leaseValue{"2", "a", "t2"}, leaseValue{"2", "b", "t2"}, leaseValue{"3", "b", "t3"}
	crash := leaseOp{kind: leaseCrash}
	for name, c := range map[string]struct {
		ops  []leaseOp
		good bool
	}{
		"a takeover":                     {[]leaseOp{{leaseWritten, "1", b2}, {leaseConflict, "1", a2}, {leaseRead, "", b2}}, true},
		"a lost answer":                  {[]leaseOp{{leaseInDoubt, "1", a2}, {leaseRead, "", a1}, {leaseRead, "", a2}}, true},
		"a lost write":                   {[]leaseOp{{leaseInDoubt, "1", a2}, {leaseWritten, "1", b3}}, true},
		"renewals lost in a crash":       {[]leaseOp{{leaseWritten, "1", a2}, crash, {leaseRead, "", leaseValue{"9", "a", "t1"}}}, true},
		"two winners of one version":     {[]leaseOp{{leaseWritten, "1", a2}, {leaseWritten, "1", b3}}, false},
		"a stale read":                   {[]leaseOp{{leaseWritten, "1", b2}, {leaseRead, "", a1}}, false},
		"a needless conflict":            {[]leaseOp{{leaseConflict, "1", a2}}, false},
		"a second create":                {[]leaseOp{{leaseWritten, "", b2}}, false},
		"a lost write that comes back":   {[]leaseOp{{leaseInDoubt, "1", a2}, {leaseWritten, "1", b3}, {leaseRead, "", a2}}, false},
		"a holder lost in a crash":       {[]leaseOp{{leaseWritten, "1", b2}, crash, {leaseRead, "", leaseValue{"9", "a", "t1"}}}, false},
		"a version reused after a crash": {[]leaseOp{{leaseWritten, "1", a2}, crash, {leaseRead, "", a1}, {leaseWritten, "1", b2}}, false},
	} {
		h := &leaseHistory{}
		for i, op := range append([]leaseOp{{leaseWritten, "", a1}}, c.ops...) {
			o := porcupine.Operation{Input: op, Call: int64(2 * i), Return: int64(2*i + 1)}
			if op.kind == leaseInDoubt {
				o.Return = math.MaxInt64
			}
			h.ops = append(h.ops, o)
		}
		if err := h.check(); (err == nil) != c.good {
			t.Errorf("%s: got %v, want it accepted: %t", name, err, c.good)
		}
	}
}
