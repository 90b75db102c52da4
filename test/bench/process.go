package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// procValue reads the number after a key in one of a process's files, or zero.
func procValue(path, key string) float64 {
	text, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut("\n"+string(text), "\n"+key)
	words := append(strings.Fields(rest), "0")
	value, _ := strconv.ParseFloat(words[0], 64)
	return value
}

// cpu sums the scheduler's count over all threads, which is finer than the 10 ms ticks of stat.
func (s *subject) cpu() (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", s.pid))
	for _, thread := range threads {
		total += time.Duration(procValue(thread, ""))
	}
	return total
}

func (s *subject) megabytes(key string) float64 {
	return procValue(fmt.Sprintf("/proc/%d/status", s.pid), key+":") * 1024 / 1e6
}

func (s *subject) megabytesWritten() float64 {
	return procValue(fmt.Sprintf("/proc/%d/io", s.pid), "write_bytes:") / 1e6
}

// awaitQuiet lets the work that follows a response, such as writing it to disk, be counted with it.
func (s *subject) awaitQuiet() {
	const window = 700 * time.Millisecond
	for i := 0; i < 200 && s.isProxy(); i++ {
		before := s.cpu()
		if time.Sleep(window); s.cpu()-before < window/100 {
			return
		}
	}
}

// sampleAnonymous follows the anonymous memory, for which the kernel keeps no high-water mark.
func (s *subject) sampleAnonymous() (peak func() float64) {
	stop, result := make(chan struct{}), make(chan float64)
	go func() {
		var highest float64
		for {
			select {
			case <-time.After(20 * time.Millisecond):
				highest = max(highest, s.megabytes("RssAnon"))
			case <-stop:
				result <- highest
				return
			}
		}
	}()
	return func() float64 {
		close(stop)
		return <-result
	}
}
