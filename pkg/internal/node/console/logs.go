package console

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/url"
	"os"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/cri"
)

// followEvery is how often a log that is followed is read again.
const followEvery = 250 * time.Millisecond

// logOptions are those of corev1.PodLogOptions that shape the output.
type logOptions struct {
	timestamps bool
	since      time.Time
	// tail and limit are lines and bytes. They are math.MaxInt64 if not set.
	tail, limit int64
}

// isSet reads a boolean parameter as the API server does.
func isSet(query url.Values, name string) bool {
	return query.Has(name) && !slices.Contains([]string{"0", "false", "False", "FALSE"}, query.Get(name))
}

func parseLogOptions(query url.Values) (o logOptions, err error) {
	number := func(name string) int64 {
		if !query.Has(name) {
			return math.MaxInt64
		}
		n, parseErr := strconv.ParseInt(query.Get(name), 10, 64)
		if parseErr != nil || n < 0 {
			err = apierrors.NewBadRequest(fmt.Sprintf("%s: %q is no count", name, query.Get(name)))
		}
		return n
	}
	o = logOptions{timestamps: isSet(query, "timestamps"), tail: number("tailLines"), limit: number("limitBytes")}
	if seconds := number("sinceSeconds"); seconds < math.MaxInt32 {
		o.since = time.Now().Add(-time.Duration(seconds) * time.Second)
	}
	if text := query.Get("sinceTime"); text != "" && o.since.UnmarshalText([]byte(text)) != nil {
		err = apierrors.NewBadRequest(fmt.Sprintf("sinceTime: %q is no RFC 3339 time", text))
	}
	return o, err
}

// instanceOf chooses among a container's runs as kubelet does. While it waits to be restarted, its last run is both the
// current and the previous one.
func instanceOf(status corev1.ContainerStatus, previous bool) (id string, err error) {
	last := status.LastTerminationState.Terminated
	switch {
	case previous && last == nil:
		return "", apierrors.NewBadRequest(fmt.Sprintf("the container %q has no previous run", status.Name))
	case previous, status.State.Waiting != nil && last != nil:
		return cri.IDOf(last.ContainerID), nil
	case status.State.Waiting != nil:
		return "", apierrors.NewBadRequest(
			fmt.Sprintf("the container %q is waiting to start: %s", status.Name, status.State.Waiting.Reason))
	}
	return cri.IDOf(status.ContainerID), nil
}

func (x *call) serveLog(namespace, name string) error {
	ctx, query := x.r.Context(), x.r.URL.Query()
	options, err := parseLogOptions(query)
	if err != nil {
		return err
	}
	pod, err := x.localPod(namespace, name)
	if err != nil {
		return err
	}
	defer pod.close()
	status, err := pod.container(query.Get("container"))
	if err != nil {
		return err
	}
	id, err := instanceOf(status, isSet(query, "previous"))
	if err != nil {
		return err
	}
	path, err := pod.runtime.LogPath(ctx, id)
	if err != nil {
		return err
	}
	log, err := openLog(path, options)
	if err != nil {
		return err
	}
	defer log.close()
	x.options.Record(pod.reference(), "ConsoleLogs", "The console read the log of the container "+status.Name)
	out := x.begin("text/plain", 0)
	if !isSet(query, "follow") {
		return log.copyTo(out)
	}
	return log.follow(ctx, out, x.flush, func() bool {
		running, _ := pod.runtime.Containers(ctx, pod.runtimeUID())
		return slices.ContainsFunc(running, func(c cri.Container) bool { return c.ID == id })
	})
}

// logFile reads a container's log in the CRI's format, whose lines are a time, the stream, P for a part of a line or F
// for its end, and the text.
type logFile struct {
	logOptions
	file   *os.File
	reader *bufio.Reader
	// unfinished is the start of a line that the runtime is still writing.
	unfinished []byte
	// midLine is set after a part of a line has been sent.
	midLine bool
}

func openLog(path string, options logOptions) (*logFile, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	l := &logFile{logOptions: options, file: file, reader: bufio.NewReader(file)}
	if options.tail < math.MaxInt64 {
		if err := l.skipToTail(); err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
	return l, nil
}

func (l *logFile) close() { _ = l.file.Close() }

// skipToTail reads the file twice, which is cheap since kubelet rotates it at 10 MiB.
func (l *logFile) skipToTail() error {
	lines := l.skipLines(math.MaxInt64)
	_, err := l.file.Seek(0, io.SeekStart)
	l.reader.Reset(l.file)
	l.skipLines(lines - l.tail)
	return err
}

func (l *logFile) skipLines(count int64) (skipped int64) {
	for skipped < count {
		switch _, err := l.reader.ReadSlice('\n'); {
		case err == nil:
			skipped++
		case !errors.Is(err, bufio.ErrBufferFull):
			return skipped
		}
	}
	return skipped
}

// copyTo sends the lines that have been written so far.
func (l *logFile) copyTo(out io.Writer) error {
	for l.limit > 0 {
		read, err := l.reader.ReadBytes('\n')
		l.unfinished = append(l.unfinished, read...)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		text := l.textOf(l.unfinished)
		text = text[:min(int64(len(text)), l.limit)]
		if _, err := out.Write(text); err != nil {
			return err
		}
		l.unfinished, l.limit = l.unfinished[:0], l.limit-int64(len(text))
	}
	return nil
}

// textOf returns what is sent for a line of the file. One in another format is sent as it is.
func (l *logFile) textOf(line []byte) []byte {
	fields := bytes.SplitN(line, []byte(" "), 4)
	var at time.Time
	if len(fields) < 4 || at.UnmarshalText(fields[0]) != nil {
		return line
	}
	if at.Before(l.since) {
		return nil
	}
	text, isPart := fields[3], bytes.HasPrefix(fields[2], []byte("P"))
	if isPart {
		text = text[:len(text)-1]
	}
	if l.timestamps && !l.midLine {
		text = slices.Concat([]byte(at.Format("2006-01-02T15:04:05.000000000Z07:00 ")), text)
	}
	l.midLine = isPart
	return text
}

// follow goes on through rotations of the file, until the container has ended.
func (l *logFile) follow(ctx context.Context, out io.Writer, flush func() error, isRunning func() bool) error {
	for tick := time.Tick(followEvery); ; {
		// Both are asked before the last read, so that no line is lost.
		running, successor := isRunning(), l.successor()
		err := errors.Join(l.copyTo(out), flush())
		if successor != nil {
			l.close()
			l.file = successor
			l.reader.Reset(successor)
		}
		if err != nil || l.limit == 0 || !running && successor == nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
	}
}

// successor opens the file that has taken this one's name, if any has.
func (l *logFile) successor() *os.File {
	open, _ := l.file.Stat()
	if named, err := os.Stat(l.file.Name()); err != nil || os.SameFile(open, named) {
		return nil
	}
	file, _ := os.Open(l.file.Name()) // The next turn tries again.
	return file
}
