package store

import (
	"errors"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// Tx is a transaction. The writer's spans many operations, and may stay open for minutes while none of them is urgent.
type Tx struct {
	store *Store
	// writer is nil in a transaction that only reads.
	writer *writer
	bolt   *bolt.Tx
	// additional and plain are scratch space for encryption.
	additional, plain []byte
	// blocks hold the values of a large transaction, which bbolt refers to until it ends.
	blocks [][]byte

	op opLog
	// atCommit holds the latest value of each row that is to be written when the transaction commits.
	atCommit map[rowID]deferredRow
	written  int
	dirty    bool
	urgent   bool
}

// opLog lets the running operation be undone, since bbolt can only roll back a whole transaction.
type opLog struct {
	overwritten []overwritten
	created     [][]byte
	// Dropping a bucket and replacing a deferred row cannot be undone, so they wait for the operation to succeed.
	dropped [][]byte
	rows    []deferredRow
}

// overwritten is a key's earlier value, which is nil if it had none.
type overwritten struct {
	bucket     *bolt.Bucket
	key, value []byte
}

func (l *opLog) reset() { *l = opLog{overwritten: l.overwritten[:0], rows: l.rows[:0]} }

// Urgent makes the transaction commit at once, where it might otherwise wait ten minutes.
func (tx *Tx) Urgent() { tx.urgent = true }

// CommitIfLarge bounds the memory of a long operation, by calling Commit from time to time.
func (tx *Tx) CommitIfLarge() error {
	if tx.written < commitBytes {
		return nil
	}
	return tx.Commit()
}

// Commit goes on in a new transaction, which can reuse the pages that this one has freed. What the operation has
// written so far stays even if the rest fails. After an error the operation must return at once.
func (tx *Tx) Commit() error {
	w := tx.writer
	if err := tx.keepOp(); err != nil {
		return w.end(RolledBack, err)
	}
	if err := w.commit(); err != nil {
		return err
	}
	return w.begin()
}

func (tx *Tx) begin() (err error) {
	tx.bolt, err = tx.store.db.Load().Begin(true)
	return err
}

// keepOp makes the running operation a part of the transaction.
func (tx *Tx) keepOp() error {
	defer tx.op.reset()
	for _, row := range tx.op.rows {
		if tx.atCommit == nil {
			tx.atCommit = map[rowID]deferredRow{}
		}
		tx.atCommit[row.id()] = row
	}
	for _, name := range tx.op.dropped {
		if tx.bolt.Bucket(name) == nil {
			continue
		}
		tx.dirty = true
		if err := tx.bolt.DeleteBucket(name); err != nil {
			return err
		}
	}
	return nil
}

func (tx *Tx) undoOp() (err error) {
	defer tx.op.reset()
	for _, old := range slices.Backward(tx.op.overwritten) {
		if old.value == nil {
			err = errors.Join(err, old.bucket.Delete(old.key))
		} else {
			err = errors.Join(err, old.bucket.Put(old.key, old.value))
		}
	}
	for _, name := range tx.op.created {
		err = errors.Join(err, tx.bolt.DeleteBucket(name))
	}
	return err
}

func (tx *Tx) commit() (Outcome, error) {
	for _, row := range tx.atCommit {
		if err := row.write(tx); err != nil {
			return RolledBack, err
		}
	}
	if !tx.dirty {
		return Committed, nil
	}
	db, id := tx.bolt.DB(), tx.bolt.ID()
	err := tx.bolt.Commit()
	if err != nil && !isLatest(db, id) {
		return RolledBack, err
	}
	tx.store.countWritten(tx.bolt.Stats())
	if err != nil {
		return Unsynced, err
	}
	return Committed, nil
}

// isLatest reports whether readers see the transaction with that id.
func isLatest(db *bolt.DB, id int) (latest bool) {
	_ = db.View(func(tx *bolt.Tx) error {
		latest = tx.ID() == id
		return nil
	})
	return latest
}

// close rolls back whatever has not been committed.
func (tx *Tx) close() {
	if tx.bolt != nil {
		_ = tx.store.guard(tx.bolt.Rollback)
	}
	for _, block := range tx.blocks {
		recycle(block)
	}
	*tx = Tx{}
}

func (tx *Tx) bucketForWriting(name []byte) (*bolt.Bucket, error) {
	if bucket := tx.bolt.Bucket(name); bucket != nil {
		return bucket, nil
	}
	bucket, err := tx.bolt.CreateBucket(name)
	if err == nil {
		tx.op.created = append(tx.op.created, slices.Clone(name))
	}
	return bucket, err
}

// replace changes a key's value from old to value. Nil stands for no value.
func (tx *Tx) replace(bucket *bolt.Bucket, key, old, value []byte) (err error) {
	if value == nil {
		err = bucket.Delete(key)
	} else {
		err = bucket.Put(key, value)
	}
	if err == nil {
		tx.dirty = true
		tx.op.overwritten = append(tx.op.overwritten, overwritten{bucket, key, old})
	}
	return err
}

// encrypt takes the value in two parts, to spare its callers a copy.
func (tx *Tx) encrypt(bucket, key, head, body []byte) []byte {
	tx.additional = additionalData(tx.additional[:0], bucket, key)
	value := tx.reserve(encryptOverhead + len(head) + len(body))
	encrypted := tx.store.encrypter.encrypt(tx.additional, append(append(value, head...), body...))
	tx.written += len(encrypted)
	return encrypted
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

// decrypt returns a value that is valid until the next one is decrypted.
func (tx *Tx) decrypt(bucket, key, encrypted []byte) ([]byte, error) {
	tx.additional = additionalData(tx.additional[:0], bucket, key)
	value, err := tx.store.encrypter.decrypt(tx.plain[:0], tx.additional, encrypted)
	if err == nil {
		tx.plain = value
	}
	return value, err
}
