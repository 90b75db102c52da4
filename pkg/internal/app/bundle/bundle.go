// Package bundle gathers what support needs to know of a node into one archive.
//
// It never opens a kubeconfig, a key or the cache. All that it gathers comes from the admin socket, the journal and the
// configuration file, and passes through redact.
package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/version"
)

// Options say where to look.
type Options struct {
	StateDir string
	// ConfigFile stands in for the daemon's own settings if the daemon does not answer.
	ConfigFile string
	// Timeout is how long the daemon and the journal get to answer.
	Timeout time.Duration
}

// Bundle is what could be gathered.
type Bundle struct {
	// Missing has one line for each file that could not be made, with the reason.
	Missing []string

	made  time.Time
	files []file
}

type file struct {
	name, content string
	err           error
}

// Gather fails only if ctx ends, or if the caller may not ask the daemon. Any other failure is listed in Missing.
func Gather(ctx context.Context, o Options) (*Bundle, error) {
	// All are read at once, so that a daemon that hangs does not use up the journal's time.
	limited, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	var readers sync.WaitGroup
	start := func(name string, read func(context.Context) (string, error)) *file {
		f := &file{name: name}
		readers.Go(func() {
			if f.content, f.err = read(limited); f.err != nil && limited.Err() != nil {
				f.err = fmt.Errorf("no answer came within %s", o.Timeout)
			}
		})
		return f
	}
	status, settings := start("status.json", o.document(admin.StatusPath)), start("config.yaml", o.runningConfig)
	files := []*file{
		status, start("check.json", o.document(admin.CheckPath)), settings,
		start("holdfast.log", o.recentLog), start("journal.log", journal),
	}
	readers.Wait()
	switch {
	case ctx.Err() != nil:
		return nil, errors.New("interrupted; nothing was written")
	case errors.Is(status.err, fs.ErrPermission):
		return nil, status.err
	case settings.err != nil:
		content, err := o.configFile()
		files = append(files, &file{"config-file.yaml", content, err})
	}
	return newBundle(files), nil
}

func newBundle(files []*file) *Bundle {
	b := &Bundle{made: time.Now()}
	about := fmt.Sprintf("Made at %s by holdfast %s.\n", b.made.Format(time.RFC3339), version.String())
	for _, f := range files {
		if f.err == nil {
			b.files = append(b.files, file{name: f.name, content: redact(f.content)})
			continue
		}
		missing := redact(fmt.Sprintf("%s is missing: %v", f.name, f.err))
		b.Missing = append(b.Missing, missing)
		about += missing + "\n"
	}
	b.files = append(b.files, file{name: "about.txt", content: about})
	return b
}

// document leaves the answer undecoded, so that it loses nothing if the daemon is newer than this command.
func (o Options) document(path string) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		answer, err := ask[json.RawMessage](ctx, o, path)
		if err != nil {
			return "", err
		}
		indented, err := json.MarshalIndent(answer, "", "  ")
		return string(indented) + "\n", err
	}
}

func (o Options) recentLog(ctx context.Context) (string, error) {
	return ask[string](ctx, o, admin.LogPath)
}

func ask[T any](ctx context.Context, o Options, path string) (T, error) {
	return admin.Ask[T](ctx, o.StateDir, http.MethodGet, path, admin.Filter{})
}

func (o Options) runningConfig(ctx context.Context) (string, error) {
	c, err := ask[config.Config](ctx, o, admin.ConfigPath)
	if err != nil {
		return "", err
	}
	return encodeConfig(c)
}

// configFile gives the file's settings and not its text, since a comment may hold anything.
func (o Options) configFile() (string, error) {
	// Settings that are not valid are wanted too: they may be why the daemon is down.
	c, err := config.Load(o.ConfigFile, pflag.NewFlagSet("", pflag.ContinueOnError))
	if c == nil {
		return "", err
	}
	return encodeConfig(*c)
}

func encodeConfig(c config.Config) (string, error) {
	c.APIVersion, c.Kind = config.APIVersion, config.Kind
	for i, address := range c.ServerAddrs {
		// An address may lack its scheme, and redact would then not know it for a URL.
		if at := strings.LastIndex(address, "@"); at >= 0 {
			c.ServerAddrs[i] = redacted + address[at:]
		}
	}
	text, err := yaml.Marshal(&c)
	return string(text), err
}

// Archive returns the bundle as a .tar.gz whose files are in one folder of the given name.
func (b *Bundle) Archive(folder string) ([]byte, error) {
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressed)
	for _, f := range b.files {
		header := &tar.Header{Name: folder + "/" + f.name, Mode: 0o600, Size: int64(len(f.content)), ModTime: b.made}
		// The writer would round to the nearest second, and tar warns of a time in the future.
		header.ModTime = header.ModTime.Truncate(time.Second)
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write([]byte(f.content)); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressed.Close())
	return out.Bytes(), err
}
