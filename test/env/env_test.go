package env

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func linkToEcho(t *testing.T) *Link {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func(conn net.Conn) {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}(conn)
		}
	}()
	link, err := NewLink(&APIServer{Addr: listener.Addr().String()})
	check(t, err)
	t.Cleanup(link.Close)
	return link
}

func echo(conn net.Conn, timeout time.Duration) error {
	_ = conn.SetDeadline(time.Now().Add(timeout))
	_, err := conn.Write([]byte{1})
	if err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return err
}

// A link that failed to fail would let the offline tests pass for the wrong reason.
func TestLinkFaults(t *testing.T) {
	const short, long = 200 * time.Millisecond, time.Minute
	link := linkToEcho(t)
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", link.Addr())
		check(t, err)
		t.Cleanup(func() { conn.Close() })
		check(t, echo(conn, long))
		return conn
	}
	wantSilence := func(conn net.Conn) {
		t.Helper()
		if err := echo(conn, short); !os.IsTimeout(err) {
			t.Fatalf("want silence, got %v", err)
		}
	}

	conn := dial()
	link.Drop()
	wantSilence(conn)
	check(t, link.Restore())
	check(t, echo(conn, long))

	conn = dial()
	link.Strand()
	wantSilence(conn)

	conn = dial()
	link.Delay(2 * short)
	wantSilence(conn)
	check(t, echo(conn, long))

	link.Refuse()
	if err := echo(conn, long); err == nil || os.IsTimeout(err) {
		t.Fatalf("want a reset, got %v", err)
	}
	if _, err := net.Dial("tcp", link.Addr()); err == nil {
		t.Fatal("the link accepted a connection")
	}
	check(t, link.Restore())
	dial()
	if sent, received := link.Bytes(); sent == 0 || received == 0 {
		t.Fatalf("counted %d bytes sent and %d received", sent, received)
	}
}

func TestSecondAPIServerSeesARestoredEtcd(t *testing.T) {
	cluster, err := StartCluster()
	check(t, err)
	defer func() { check(t, cluster.Close()) }()
	namespaces := func(s *APIServer) corev1client.NamespaceInterface {
		return corev1client.NewForConfigOrDie(s.Config(cluster.Admin)).Namespaces()
	}
	create := func(name string) {
		_, err := namespaces(cluster.APIServer).Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		check(t, err)
	}
	backup := filepath.Join(t.TempDir(), "backup")
	create("before")
	check(t, cluster.Etcd.Backup(backup))
	create("after")
	cluster.Kill()
	check(t, cluster.Etcd.Restore(backup))

	second, err := cluster.AddAPIServer()
	check(t, err)
	_, err = namespaces(second).Get(t.Context(), "before", metav1.GetOptions{})
	check(t, err)
	if _, err = namespaces(second).Get(t.Context(), "after", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Fatalf("want the later namespace gone, got %v", err)
	}
}
