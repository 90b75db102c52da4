package integration

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/test/env"
)

var writeSurface = flag.String("write-surface", "", "list what HOLDFAST_BINARY offers, in this folder of testdata")

// surface is what a program can depend on, as one line for each fact.
type surface struct {
	*fixture
	facts map[string]bool
}

func (s surface) note(words ...string) {
	s.facts[strings.Join(strings.Fields(strings.Join(words, " ")), " ")] = true
}

// Not parallel: it starts a cluster.
func TestReleasedSurfaceIsKept(t *testing.T) {
	if *writeSurface != "" {
		wantReleasedBinary(t)
	}
	s := surface{startAlone(t), map[string]bool{}}
	s.noteCommand()
	// Hidden from the help, but the DaemonSet runs them.
	s.noteCommand("pause")
	s.noteCommand("ready")
	s.noteNames()
	s.noteRunning()
	if *writeSurface != "" {
		dir := filepath.Join("testdata", *writeSurface)
		text := strings.Join(slices.Sorted(maps.Keys(s.facts)), "\n") + "\n"
		check(t, os.MkdirAll(dir, 0o700))
		check(t, os.WriteFile(filepath.Join(dir, "surface.txt"), []byte(text), 0o600))
	}
	for file, text := range releaseFiles(t, "surface.txt") {
		for fact := range strings.Lines(text) {
			if fact = strings.TrimSpace(fact); !s.facts[fact] {
				t.Errorf("%s has this, and the binary does not: %s", file, fact)
			}
		}
	}
}

func TestReleasedConfigKeysAreKept(t *testing.T) {
	t.Parallel()
	for file, text := range releaseFiles(t, "config.yaml") {
		t.Run(filepath.Base(filepath.Dir(file)), func(t *testing.T) {
			f := prepare(t, shared)
			f.writeFile("cache.key", strings.Repeat("k", 32))
			// That the file is accepted shows something only while an unknown key is not.
			f.holdfast.Args = []string{"--server-addr", f.link.URL, "--config", f.writeFile("config.yaml", text+"x: 1")}
			f.runHoldfast(f.holdfast.CommandLine()...).wantOneLineError(t, `"x"`)
			f.writeFile("config.yaml", text)
			f.boot().operator.warm(f.configMaps())
			f.cut()
			f.operator.cached(f.configMaps())
			f.operator.get(f.path("limitranges")).wantRefused("policy")
		})
	}
}

// releaseFiles reads each release's file of that name.
func releaseFiles(t *testing.T, name string) map[string]string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join("testdata", "release-*", name))
	if err != nil || len(files) == 0 {
		t.Fatalf("no release has a %s: %v", name, err)
	}
	texts := map[string]string{}
	for _, file := range files {
		data, err := os.ReadFile(file)
		check(t, err)
		texts[file] = string(data)
	}
	return texts
}

var (
	subcommandLine = regexp.MustCompile(`(?m)^  ([a-z-]+) +[A-Z]`)
	flagLine       = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)(?: (\w+))?  .*?(?:\(default (.*)\))?$`)
)

// noteCommand reads the help of a command, and of those under it.
func (s surface) noteCommand(path ...string) {
	name := strings.Join(append([]string{"holdfast"}, path...), " ")
	o := s.runHoldfast(append([]string{"help"}, path...)...)
	_, usage, _ := strings.Cut(o.wantSuccess(s.t), "Usage:")
	if !strings.HasPrefix(strings.TrimSpace(usage), name) {
		return
	}
	s.note("command", name)
	for _, m := range flagLine.FindAllStringSubmatch(usage, -1) {
		short, long, kind, value := m[1], m[2], m[3], m[4]
		s.note("flag", name, long, kind, "default="+value)
		if short != "" {
			s.note("flag", name, long, "shorthand", short)
		}
	}
	for _, m := range subcommandLine.FindAllStringSubmatch(usage, -1) {
		s.noteCommand(append(slices.Clone(path), m[1])...)
	}
}

var nameList = regexp.MustCompile(`\[([^\]]+)\]`)

// noteNames takes the known names from the error about an unknown one.
func (s surface) noteNames() {
	for _, option := range []string{"--rewrites", "--controllers", "--check-ignore"} {
		o := s.runHoldfast(append(s.holdfast.CommandLine(), option, "unknown")...)
		o.wantOneLineError(s.t, "unknown")
		if m := nameList.FindStringSubmatch(o.stderr); m != nil {
			for name := range strings.FieldsSeq(m[1]) {
				s.note("name", option, strings.Trim(name, `",`))
			}
		}
	}
}

// noteRunning leads Holdfast through the states in which it shows its optional keys and metrics.
func (s surface) noteRunning() {
	s.awaitPage(cachePolicy, "waiting")
	s.noteKeys(debugPage(cachePolicy), []byte(s.admin(debugPage(cachePolicy))))
	s.installCachePolicyCRD()
	s.restart()
	s.awaitPage(cachePolicy, "policies")

	first, second := s.twoSelectors()
	s.operator.warm(first)
	s.operator.warm(second)
	s.operator.warm(s.configMap("one"))
	pod := s.addPod("app", "secret")
	s.node.warm(s.nodePods())
	s.noteProxyRoutes("online", pod)
	s.awaitQuietLink()
	s.cut()
	s.noteProxyRoutes("offline", pod)
	s.noteMetrics()
	s.noteAdminRoutes()

	// A cache from under another CA is the one problem that needs no broken disk.
	ca, err := env.NewCA()
	check(s.t, err)
	s.writeKubeconfigs(env.Endpoint{URL: s.link.URL, CAPEM: ca.CertPEM})
	s.restart()
	s.noteAdminRoutes()
	s.noteKeys("holdfast cache purge", []byte(s.ask("cache purge --all --force -o json").wantSuccess(s.t)))
}

func (s surface) noteProxyRoutes(state string, pod *corev1.Pod) {
	note := func(route string, code int, header http.Header) {
		s.note("route proxy", state, route, fmt.Sprint(code), mediaTypeOf(header), header.Get(sourceHeader))
	}
	for _, path := range []string{"/healthz", "/livez", "/readyz", "/version", "/api", "/apis", "/api/v1", "/openapi/v3"} {
		r := s.node.get(path)
		note("GET "+path, r.code, r.header)
	}
	event := &corev1.Event{ObjectMeta: named(state), InvolvedObject: *s.eventSubject()}
	for route, r := range map[string]*response{
		"get":                        s.node.get(s.path("secrets", pod.Name)),
		"list":                       s.node.get(s.nodePods()),
		"create":                     s.operator.post(s.path("secrets"), &corev1.Secret{ObjectMeta: named(state)}),
		"create Event":               s.node.post(s.path("events"), event),
		"create TokenRequest":        s.node.post(s.podTokens(), tokenRequest(pod)),
		"create TokenReview":         s.node.post(tokenReviews, tokenReview("made-up")),
		"create SubjectAccessReview": s.node.post(accessReviews, accessReview("someone", "get")),
		"GET /metrics":               s.operator.get("/metrics"),
	} {
		note(route, r.code, r.header)
	}
	events, err := s.node.open(s.deadline(), http.MethodGet, watching(s.nodePods(), "0"), nil)
	check(s.t, err)
	note("watch", events.StatusCode, events.Header)
	check(s.t, events.Body.Close())
}

func (s surface) noteAdminRoutes() {
	dial := func(network, address string) client {
		connect := func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		transport := &http.Transport{DisableKeepAlives: true, DialContext: connect}
		return client{t: s.t, url: "http://holdfast", transport: transport, header: http.Header{}}
	}
	ask := func(listener string, c client, method, path string) {
		r := c.do(method, path, nil)
		s.note("route", listener, method, path, fmt.Sprint(r.code), mediaTypeOf(r.header))
		if method != http.MethodHead && mediaTypeOf(r.header) == asJSON {
			s.noteKeys(listener+" "+method+" "+path, r.body)
		}
	}
	port := dial("tcp", s.holdfast.AdminAddr())
	for _, path := range []string{
		"/healthz", "/readyz", "/readyz?verbose", "/metrics", "/v1/status",
		debugPage(cacheRepair), debugPage(cacheGC), debugPage(eventOutbox),
	} {
		ask("admin", port, http.MethodGet, path)
		ask("admin", port, http.MethodHead, path)
	}
	// This controller has no page for a moment after a start.
	s.awaitPage(cachePolicy, "{")
	ask("admin", port, http.MethodGet, debugPage(cachePolicy))

	socket := dial("unix", filepath.Join(s.holdfast.StateDir, "admin.sock"))
	for _, path := range []string{"/v1/status", "/v1/check", "/v1/cache"} {
		ask("socket", socket, http.MethodGet, path)
	}
	ask("socket", socket, http.MethodDelete, "/v1/cache?name=absent")
	for _, filter := range []string{"user", "client", "resource", "namespace", "name"} {
		body := socket.get(query("/v1/cache", filter, "absent")).body
		s.note("route socket GET /v1/cache?"+filter+"=absent gives", string(body))
	}
	for _, command := range []string{"status", "check", "cache list"} {
		// check exits with an error when it finds a problem.
		s.noteKeys("holdfast "+command, []byte(s.ask(command+" -o json").stdout))
	}
}

// noteKeys notes the path and the type of each value.
func (s surface) noteKeys(source string, document json.RawMessage) {
	var walk func(path string, value json.RawMessage)
	walk = func(path string, value json.RawMessage) {
		switch text := strings.TrimSpace(string(value)); {
		case strings.HasPrefix(text, "{"):
			var fields map[string]json.RawMessage
			check(s.t, json.Unmarshal(value, &fields))
			for key, field := range fields {
				walk(path+"."+key, field)
			}
		case strings.HasPrefix(text, "["):
			var elements []json.RawMessage
			check(s.t, json.Unmarshal(value, &elements))
			for _, element := range elements {
				walk(path+"[]", element)
			}
		case strings.HasPrefix(text, `"`):
			s.note("json", source, path, "string")
		case text == "true" || text == "false":
			s.note("json", source, path, "boolean")
		case text != "null" && text != "":
			s.note("json", source, path, "number")
		}
	}
	walk("", document)
}

var (
	// Most of the Go and process collectors' metrics depend on the toolchain and the kernel.
	metricType = regexp.MustCompile(
		`(?m)^# TYPE (holdfast_\w+|go_goroutines|process_(?:cpu_seconds_total|resident_memory_bytes)) (\w+)$`)
	metricSeries = regexp.MustCompile(`(?m)^(holdfast_\w+)\{(.*)\} `)
	metricLabel  = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

func (s surface) noteMetrics() {
	page := s.admin("/metrics")
	for _, m := range metricType.FindAllStringSubmatch(page, -1) {
		s.note("metric", m[1], m[2])
	}
	for _, series := range metricSeries.FindAllStringSubmatch(page, -1) {
		for _, label := range metricLabel.FindAllStringSubmatch(series[2], -1) {
			s.note("metric", series[1], "label", label[1])
			// Alerts and dashboards select on these values.
			if slices.Contains([]string{"source", "direction", "severity", "verb"}, label[1]) {
				s.note("metric", series[1], "label", label[0])
			}
		}
	}
}
