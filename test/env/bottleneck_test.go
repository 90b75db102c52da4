package env

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

// bulk takes 100 s to cross a link of testRate.
const testRate, bulk = 160_000, 2_000_000

func dialLink(t *testing.T, link *Link) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", link.Addr())
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, echo(conn, 30*time.Second))
	return conn
}

// flood returns once a connection's bulk is crossing the link.
func flood(t *testing.T, link *Link) {
	t.Helper()
	conn := dialLink(t, link)
	go func() { _, _ = conn.Write(make([]byte, bulk)) }()
	_, err := io.CopyN(io.Discard, conn, 5*packetSize)
	check(t, err)
}

func TestShapedLinkSharesItsRateAndKeepsOrder(t *testing.T) {
	t.Parallel()
	link := linkToEcho(t)
	conns := []net.Conn{dialLink(t, link), dialLink(t, link)}
	shape := Shape{BitsPerSecond: 800_000, RoundTrip: 200 * time.Millisecond, QueueBytes: 8000}
	link.Shape(shape)
	sent := make([]byte, 50_000)
	_, _ = rand.Read(sent)
	started := time.Now()
	for _, conn := range conns {
		go func() { _, _ = conn.Write(sent) }()
	}
	for _, conn := range conns {
		got := make([]byte, len(sent))
		_, err := io.ReadFull(conn, got)
		check(t, err)
		if !bytes.Equal(got, sent) {
			t.Fatal("the link changed the bytes")
		}
	}
	if took, least := time.Since(started), time.Second+shape.RoundTrip; took < least {
		t.Fatalf("took %v, want at least %v", took, least)
	}
}

func TestShapedLinkWithAShallowQueueTakesTurns(t *testing.T) {
	t.Parallel()
	link := linkToEcho(t)
	link.Shape(Shape{BitsPerSecond: testRate, QueueBytes: 4000})
	flood(t, link)
	dialLink(t, link)
}

func TestShapedLinkWithADeepQueueHoldsOthersBackUntilTheBulkIsGone(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*Link){
		"reset":    (*Link).Reset,
		"stranded": (*Link).Strand,
		"unshaped": func(l *Link) { l.Shape(Shape{}) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			link := linkToEcho(t)
			link.Shape(Shape{BitsPerSecond: testRate, QueueBytes: 2 * bulk})
			other := dialLink(t, link)
			flood(t, link)
			if err := echo(other, time.Second); !os.IsTimeout(err) {
				t.Fatalf("want the echo to wait behind the bulk, got %v", err)
			}
			end(link)
			dialLink(t, link)
		})
	}
}

func TestShapedLinkSavesUpNoRateWhileItDrops(t *testing.T) {
	t.Parallel()
	link := linkToEcho(t)
	shape := Shape{BitsPerSecond: testRate, QueueBytes: 2 * bulk}
	link.Shape(shape)
	flood(t, link)
	link.Drop()
	time.Sleep(1500 * time.Millisecond)
	before, _ := link.Bytes()
	started := time.Now()
	check(t, link.Restore())
	const packets = 15
	for sent := before; sent < before+packets*packetSize; sent, _ = link.Bytes() {
		if time.Since(started) > 30*time.Second {
			t.Fatal("the held bytes did not arrive")
		}
		time.Sleep(10 * time.Millisecond)
	}
	if took, least := time.Since(started), shape.timeToSend((packets-3)*packetSize); took < least {
		t.Fatalf("took %v, want at least %v", took, least)
	}
}
