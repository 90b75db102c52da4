package store

// Op is one write. The writer applies operations one at a time, in the order in which they were queued, and gathers
// many of them into each transaction. Both methods run on the writer's goroutine, with no lock held.
type Op interface {
	// Apply makes the change. If it fails or panics, its writes are undone and the rest of the transaction goes on.
	Apply(*Tx) error
	// Done is called once for each time that the operation was queued.
	Done(Outcome)
}

// Outcome is what became of an operation.
type Outcome int

const (
	// Committed means that the operation is on disk.
	Committed Outcome = iota
	// Unsynced means that readers see its transaction, but the final sync failed, so a crash may lose it.
	Unsynced
	// RolledBack means that its transaction failed, with every other operation in it.
	RolledBack
	// Skipped means that it failed by itself, or was never tried. Other operations are not affected.
	Skipped
)

// IsVisible reports whether readers, and later operations, see the write.
func (o Outcome) IsVisible() bool { return o == Committed || o == Unsynced }

// IgnoreOutcome is embedded by an operation that has nothing to do when it is done.
type IgnoreOutcome struct{}

// Done implements Op.
func (IgnoreOutcome) Done(Outcome) {}
