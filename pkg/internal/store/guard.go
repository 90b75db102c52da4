package store

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
)

var (
	errBrokenPage = fmt.Errorf("%w: a database page cannot be read", ErrDamaged)
	errPanic      = errors.New("a bug in Holdfast interrupted the use of the cache; its log has the stack")
)

// guard turns a panic into an error. A damaged page makes bbolt panic or its memory map fault, and those give
// errBrokenPage. Any other panic is a bug of ours, which says nothing about the file.
func (s *Store) guard(run func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		if _, isFault := cause.(interface{ Addr() uintptr }); isFault || panickedInBolt() {
			// bbolt's message may quote a key, which is an object's name.
			s.options.Log.Debug("a database page cannot be read", "stack", string(debug.Stack()))
			err = errBrokenPage
			return
		}
		s.options.Log.Error("panic while using the cache", "panic", cause, "stack", string(debug.Stack()))
		err = errPanic
	}()
	return run()
}

// panickedInBolt reports whether bbolt is nearer to the origin of the current panic than Holdfast's own code is.
// The deferred function that recovered must call it directly.
func panickedInBolt() bool {
	const skip = 3 // runtime.Callers, this function and the deferred one
	var callers [64]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(skip, callers[:])])
	for {
		frame, more := frames.Next()
		if strings.HasPrefix(frame.Function, "go.etcd.io/bbolt") {
			return true
		}
		if !more || strings.Contains(frame.Function, "/pkg/internal/") {
			return false
		}
	}
}
