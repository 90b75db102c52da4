package store

import bolt "go.etcd.io/bbolt"

// Tx is a transaction. A writing one spans many changes, and may stay open for
// minutes while none of them is urgent.
type Tx struct {
	store *Store
	bolt  *bolt.Tx
	// bound and plain are scratch space.
	bound, plain []byte
	// blocks hold the values of a large transaction, which bbolt refers to until it ends.
	blocks [][]byte

	written      int
	dirty        bool
	urgent       bool
	beforeCommit []func() error
	finally      []func(committed bool)
}

// Urgent makes the transaction commit at once, where it might otherwise wait ten minutes.
func (tx *Tx) Urgent() { tx.urgent = true }

// BeforeCommit defers a write, so that many changes can share it.
func (tx *Tx) BeforeCommit(write func() error) {
	tx.dirty = true
	tx.beforeCommit = append(tx.beforeCommit, write)
}

// Finally runs done after the commit or the rollback.
func (tx *Tx) Finally(done func(committed bool)) { tx.finally = append(tx.finally, done) }

// Checkpoint commits what is written so far, if that is a lot. It bounds the
// memory of a long change, which must be safe to cut off at this point.
func (tx *Tx) Checkpoint() error {
	if tx.written < commitBytes {
		return nil
	}
	if err := tx.commit(); err != nil {
		return err
	}
	return tx.begin()
}

func (tx *Tx) begin() (err error) {
	tx.bolt, err = tx.store.db.Load().Begin(true)
	return err
}

func (tx *Tx) commit() error {
	for _, write := range tx.beforeCommit {
		if err := write(); err != nil {
			return err
		}
	}
	var err error
	if tx.dirty {
		db, id := tx.bolt.DB(), tx.bolt.ID()
		if err = tx.bolt.Commit(); err != nil && !isCurrent(db, id) {
			return err
		}
		tx.store.countWritten(tx.bolt.Stats())
	}
	tx.end(true)
	return err
}

// isCurrent reports whether readers see a transaction. They do if only its last
// sync failed, and then later ones build on it, so its owners must do so too.
func isCurrent(db *bolt.DB, id int) (current bool) {
	_ = db.View(func(tx *bolt.Tx) error {
		current = tx.ID() == id
		return nil
	})
	return current
}

func (tx *Tx) end(committed bool) {
	if tx.bolt != nil {
		_ = tx.store.guard(tx.bolt.Rollback)
	}
	for _, block := range tx.blocks {
		recycle(block)
	}
	finally := tx.finally
	*tx = Tx{store: tx.store}
	for _, done := range finally {
		done(committed)
	}
}

// seal takes the value in two parts, to spare its callers a copy.
func (tx *Tx) seal(bucket, key, head, body []byte) []byte {
	tx.bound = binding(tx.bound[:0], bucket, key)
	value := tx.reserve(sealOverhead + len(head) + len(body))
	sealed := tx.store.sealer.seal(tx.bound, append(append(value, head...), body...))
	tx.written += len(sealed)
	tx.dirty = true
	return sealed
}

// reserve returns an empty buffer of that capacity, which is valid until the transaction ends.
func (tx *Tx) reserve(size int) []byte {
	if tx.written < blockBytes/4 || size > blockAbove {
		return make([]byte, 0, size)
	}
	if len(tx.blocks) == 0 || len(tx.blocks[len(tx.blocks)-1])+size > blockBytes {
		tx.blocks = append(tx.blocks, newBlock())
	}
	block := &tx.blocks[len(tx.blocks)-1]
	start := len(*block)
	*block = (*block)[:start+size]
	return (*block)[start:start:len(*block)]
}

// open returns a value that is valid until the next one is opened.
func (tx *Tx) open(bucket, key, sealed []byte) ([]byte, error) {
	tx.bound = binding(tx.bound[:0], bucket, key)
	value, err := tx.store.sealer.open(tx.plain[:0], tx.bound, sealed)
	if err == nil {
		tx.plain = value
	}
	return value, err
}
