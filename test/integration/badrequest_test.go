package integration

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/test/env"
)

// sendRaw writes a GET over HTTP/1.1 that no HTTP client would. rest follows the usual headers.
func (f *fixture) sendRaw(as env.Credential, path, rest string) *response {
	f.t.Helper()
	transport, err := f.holdfast.Transport(as)
	check(f.t, err)
	conn, err := tls.Dial("tcp", f.holdfast.Addr(), transport.TLSClientConfig)
	check(f.t, err)
	defer conn.Close()
	check(f.t, conn.SetDeadline(time.Now().Add(patience)))
	const format = "GET %s HTTP/1.1\r\nHost: localhost\r\nUser-Agent: test/v1\r\nAuthorization: Bearer %s\r\n%s"
	_, err = fmt.Fprintf(conn, format, path, as.Token, rest)
	check(f.t, err)
	raw, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(f.t, err)
	defer raw.Body.Close()
	body, err := io.ReadAll(raw.Body)
	check(f.t, err)
	return &response{t: f.t, request: "GET " + path, code: raw.StatusCode, header: raw.Header, body: body}
}

func TestFaultInARequestDoesNotOpenTheCacheWhileTheLinkIsUp(t *testing.T) {
	t.Parallel()
	faults := map[string]string{
		"a malformed chunk":             "Transfer-Encoding: chunked\r\n\r\nnot a size\r\n",
		"a malformed trailer":           "Transfer-Encoding: chunked\r\n\r\n0\r\nnot a header\r\n\r\n",
		"an upgrade that is not ASCII":  "Connection: Upgrade\r\nUpgrade: caf\u00e9\r\n\r\n",
		"a trailer that HTTP/2 forbids": "Transfer-Encoding: chunked\r\nTrailer: Host\r\n\r\n0\r\nHost: x\r\n\r\n",
	}
	inParallel(t, faults, func(t *testing.T, rest string) {
		f := start(t)
		f.put("a", "confidential")
		token := f.addReader("reader")
		paths := []string{f.configMap("a"), f.configMaps()}
		for _, path := range paths {
			f.as(token).warm(path)
		}
		f.settle()
		f.revoke("reader")
		for _, path := range paths {
			if r := f.sendRaw(token, path, rest); r.code < http.StatusBadRequest || r.contains("confidential") {
				t.Fatalf("a caller who has lost the right got %v", r)
			}
		}
		f.operator.warm(f.configMaps())
	})
}
