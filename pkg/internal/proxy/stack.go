package proxy

// growStack has a request's new goroutine take the stack that it will need in
// one step. Doubling it twice from deep down costs a twentieth of a GET from the cache.
// The index keeps the compiler from dropping the array.
//
//go:noinline
func growStack(index int) byte {
	var room [12 << 10]byte
	room[index] = 1
	return room[len(room)-1]
}
