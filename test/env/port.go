package env

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

// Port is a loopback TCP port that stays free while its server is down.
type Port struct {
	Number int
	lock   *net.UDPConn
}

// ReservePort picks a port below the ephemeral range, where no outgoing connection
// can take it. The UDP port of the same number is the lock against other test runs.
func ReservePort() (*Port, error) {
	const first, count = 20000, 12000
	loopback := net.IPv4(127, 0, 0, 1)
	for range 100 {
		number := first + rand.IntN(count)
		lock, err := net.ListenUDP("udp", &net.UDPAddr{IP: loopback, Port: number})
		if err != nil {
			continue
		}
		port := &Port{Number: number, lock: lock}
		if !listening(number) {
			return port, nil
		}
		port.Release()
	}
	return nil, errors.New("no free loopback port")
}

// listening connects rather than binds: a child being forked would keep a
// trial listener open for a moment, and the port's real server could fail.
func listening(number int) bool {
	conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: number})
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// Addr returns the host and port.
func (p *Port) Addr() string { return "127.0.0.1:" + strconv.Itoa(p.Number) }

// Release gives the port up.
func (p *Port) Release() { _ = p.lock.Close() }
