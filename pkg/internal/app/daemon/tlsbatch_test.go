package daemon

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// recordingConn records what is written to it.
type recordingConn struct {
	net.Conn
	sent bytes.Buffer
	err  error
}

func (s *recordingConn) Write(p []byte) (int, error) {
	if s.err != nil {
		return 0, s.err
	}
	return s.sent.Write(p)
}

func TestAWriteThatEndsInAFullRecordIsNotStranded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &recordingConn{}
		c := &batchingConn{Conn: s}
		for round := 1; round <= 2; round++ {
			if _, err := c.Write(make([]byte, fullTLSRecord)); err != nil {
				t.Fatal(err)
			}
			time.Sleep(tlsBatchDelay)
			synctest.Wait()
			if s.sent.Len() != round*fullTLSRecord || c.batch != nil {
				t.Fatalf("%d bytes were sent after %d records", s.sent.Len(), round)
			}
		}
	})
}

func TestNothingFollowsALostBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timeout := errors.New("timeout")
		s := &recordingConn{err: timeout}
		c := &batchingConn{Conn: s}
		_, _ = c.Write(make([]byte, fullTLSRecord))
		time.Sleep(tlsBatchDelay)
		synctest.Wait()
		s.err = nil
		if _, err := c.Write([]byte("next")); !errors.Is(err, timeout) || s.sent.Len() > 0 {
			t.Errorf("the next write gave %v, and sent %d bytes", err, s.sent.Len())
		}
	})
}

type countingConn struct {
	net.Conn
	writes atomic.Int64
}

func (c *countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

// This fails if crypto/tls comes to cut its records otherwise. Time stands still, so no batch ends early.
func TestTLSArrivesWholeInFewWrites(t *testing.T) {
	certificates := httptest.NewTLSServer(nil)
	certificates.Close()
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			defer near.Close()
			wire := &countingConn{Conn: near}
			config := &tls.Config{Certificates: certificates.TLS.Certificates, MinVersion: version, MaxVersion: version}
			server := tls.Server(&batchingConn{Conn: wire}, config)
			client := tls.Client(far, &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // It is a pipe.
			for _, size := range []int{1, 4 << 20, 16<<10 - 1, 16 << 10, 16<<10 + 1, 32 << 10, tlsBatchBytes} {
				want, got := make([]byte, size), make([]byte, size)
				rand.Read(want)
				before := wire.writes.Load()
				go server.Write(want) //nolint:errcheck // The reader would fail.
				if _, err := io.ReadFull(client, got); err != nil || !bytes.Equal(got, want) {
					t.Fatalf("%d bytes did not arrive as they were sent: %v", size, err)
				}
				if writes, records := wire.writes.Load()-before, int64(size>>14); records > 100 && writes > records/4 {
					t.Errorf("%d records took %d writes", records, writes)
				}
				synctest.Wait()
			}
		})
	}
}
