package identity

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// Limits on what is remembered, which callers could otherwise grow without end.
const (
	maxIdentities        = 1024
	maxTokens            = 4096
	maxTokensPerIdentity = 256
)

// Tokens maps the bearer tokens that upstream has accepted to identities. Only their hashes are stored.
type Tokens struct {
	table       *store.Table[tokenRow]
	keptIDTable *store.Table[string]
	reviewer    Reviewer
	// lastContact is upstream's time when the link was last up.
	lastContact func() time.Time

	mu sync.Mutex
	// rows is keyed by a token's hash, and counts by an identity's ID.
	rows     map[string]tokenRow
	counts   map[string]int
	sequence uint64
	// keptIDs maps a user's ID to the one that the first release gave that user, where the two differ.
	keptIDs map[string]string
	// presented has the latest token that each identity has sent, in memory only.
	presented   map[string]Caller
	onPresented func(id string)
	// reviews has a channel for each token whose review is under way, and reviewing counts them.
	reviews   map[string]chan struct{}
	reviewing map[reviewCause]int
}

type tokenRow struct {
	Identity Identity `json:"identity"`
	// Expires is the token's exp claim, if it has one.
	Expires time.Time `json:"expires,omitzero"`
	// Sequence orders the rows by age, without relying on the clock.
	Sequence uint64 `json:"sequence"`
	// Migrated is unset in the first release's rows, until they have been reviewed again.
	Migrated     bool `json:"migrated,omitempty"`
	migrateAfter time.Time
	// pod is read from the token when that is first presented to this process.
	pod *types.UID
}

// NewTokens loads the tokens that were accepted before.
func NewTokens(s *store.Store, reviewer Reviewer, lastContact func() time.Time) *Tokens {
	t := &Tokens{
		table: store.NewTable[tokenRow](s, "tokens"), reviewer: reviewer, lastContact: lastContact,
		rows: map[string]tokenRow{}, counts: map[string]int{},
		reviews: map[string]chan struct{}{}, reviewing: map[reviewCause]int{},
		presented: map[string]Caller{}, onPresented: func(string) {},
	}
	t.keptIDTable, t.keptIDs = store.NewTable[string](s, "kept-ids"), map[string]string{}
	t.keptIDTable.Load(func(id, kept string) { t.keptIDs[id] = kept })
	t.table.Load(func(hash string, row tokenRow) {
		t.rows[hash] = row
		t.counts[row.Identity.ID]++
		t.sequence = max(t.sequence, row.Sequence)
	})
	return t
}

// OnPresented registers a function that is called when Holdfast gets a token to use on behalf of an identity for which
// it had none. It must not block.
func (t *Tokens) OnPresented(notify func(id string)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.onPresented = notify
}

// lookup also remembers the token, for requests in the background on its identity's behalf.
func (t *Tokens) lookup(c Caller) (Identity, bool) {
	contact := t.lastContact()
	t.mu.Lock()
	row, ok := t.rows[c.hash]
	ok = ok && !expired(row.Expires, contact)
	id, notify := row.Identity.ID, t.onPresented
	previous, had := t.presented[id]
	if ok && previous.hash != c.hash {
		t.presented[id] = c
	}
	if ok {
		t.migrate(c, row)
	}
	t.mu.Unlock()
	if ok && !had {
		notify(id)
	}
	return row.Identity, ok
}

func expired(expires, contact time.Time) bool { return !expires.IsZero() && expires.Before(contact) }

// HasExpired reports whether a token's exp had passed when the link was last up.
func (t *Tokens) HasExpired(token string) bool { return expired(Expiry(token), t.lastContact()) }

// PodOf returns the pod that an accepted token is bound to, or "".
func (t *Tokens) PodOf(c Caller) types.UID {
	if c.hash == "" {
		return ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	row, ok := t.rows[c.hash]
	if !ok {
		return ""
	}
	if row.pod == nil {
		row.pod = new(claimsOf(c.Credential.Token).Kubernetes.Pod.UID)
		t.rows[c.hash] = row
	}
	return *row.pod
}

// Counts reports whether the token with that hash would be accepted offline.
func (t *Tokens) Counts(hash string) bool {
	contact := t.lastContact()
	t.mu.Lock()
	defer t.mu.Unlock()
	row, ok := t.rows[hash]
	return ok && !expired(row.Expires, contact)
}

// Users returns the user name of each identity that has a token.
func (t *Tokens) Users() map[string]string {
	t.mu.Lock()
	defer t.mu.Unlock()
	users := make(map[string]string, len(t.counts))
	for _, row := range t.rows {
		users[row.Identity.ID] = row.Identity.Name
	}
	return users
}

// add makes room by forgetting the oldest tokens. A node identity's give way only to its own.
func (t *Tokens) add(hash string, row tokenRow) {
	t.mu.Lock()
	defer t.mu.Unlock()
	id := row.Identity.ID
	if t.counts[id] >= maxTokensPerIdentity {
		t.removeOldest(func(r tokenRow) bool { return r.Identity.ID == id })
	}
	for len(t.rows) >= maxTokens || t.counts[id] == 0 && len(t.counts) >= maxIdentities {
		if !t.removeOldest(func(r tokenRow) bool { return !r.Identity.IsNodeIdentity }) {
			return
		}
	}
	t.sequence++
	row.Sequence, row.Migrated = t.sequence, true
	t.rows[hash] = row
	t.counts[id]++
	t.table.Put(hash, row)
}

func (t *Tokens) removeOldest(pick func(tokenRow) bool) bool {
	oldest := ""
	for hash, row := range t.rows {
		if pick(row) && (oldest == "" || row.Sequence < t.rows[oldest].Sequence) {
			oldest = hash
		}
	}
	t.remove(oldest)
	return oldest != ""
}

func (t *Tokens) remove(hash string) {
	row, ok := t.rows[hash]
	if !ok {
		return
	}
	id := row.Identity.ID
	delete(t.rows, hash)
	t.table.Delete(hash)
	t.counts[id]--
	if t.counts[id] == 0 {
		delete(t.counts, id)
	}
	if t.presented[id].hash == hash {
		delete(t.presented, id)
	}
}

// Reject forgets a token that upstream answered with a 401.
func (t *Tokens) Reject(token string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.remove(Hash(token))
}

// Forget removes the tokens of the identities that pick chooses, and returns how many.
func (t *Tokens) Forget(pick func(who Identity, hash string) bool) int {
	return t.forget(func(hash string, row tokenRow) bool { return pick(row.Identity, hash) })
}

// ForgetExpired deletes expired tokens from the disk. After a restart they would count again, since the time of the
// last contact is then unknown.
func (t *Tokens) ForgetExpired() {
	contact := t.lastContact()
	t.forget(func(_ string, row tokenRow) bool { return expired(row.Expires, contact) })
}

func (t *Tokens) forget(pick func(string, tokenRow) bool) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := len(t.rows)
	for hash, row := range t.rows {
		if pick(hash, row) {
			t.remove(hash)
		}
	}
	return before - len(t.rows)
}

// Hash returns the key under which a token is stored.
func Hash(token string) string { return digest([]byte(token)) }

func (t *Tokens) presentedBy(id string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.presented[id].Credential.Token
}

func (t *Tokens) tokenName(id string) (string, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, row := range t.rows {
		if row.Identity.ID == id {
			return row.Identity.Name, true
		}
	}
	return "", false
}
