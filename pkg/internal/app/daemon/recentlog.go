package daemon

import (
	"bytes"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
)

const (
	// recentLogSize is about a thousand lines.
	recentLogSize = 128 << 10
	// maxRecentLine keeps one line, such as a stack trace, from pushing out all the others.
	maxRecentLine = 8 << 10
)

// RecentLog keeps the end of the log in memory, for `holdfast bundle`. It takes memory only as it fills.
type RecentLog struct {
	mu    sync.Mutex
	lines [][]byte
	size  int
}

// Write takes one line, which is how slog's handlers write.
func (l *RecentLog) Write(p []byte) (int, error) {
	line := bytes.Clone(p[:min(len(p), maxRecentLine)])
	if len(line) < len(p) {
		line[len(line)-1] = '\n'
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines, l.size = append(l.lines, line), l.size+len(line)
	for l.size > recentLogSize {
		l.size -= len(l.lines[0])
		l.lines[0], l.lines = nil, l.lines[1:]
	}
	return len(p), nil
}

func (l *RecentLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(bytes.Join(l.lines, nil))
}

func (d *daemon) support() admin.Support {
	return admin.Support{Config: func() *config.Config { return d.Config }, Log: d.recentLog.String}
}
