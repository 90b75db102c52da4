package identity

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// Limits on what is remembered.
const (
	maxIdentities        = 1024
	maxTokens            = 4096
	maxTokensPerIdentity = 256
	// maxReviews bounds the reviews under way, which callers with made-up tokens can start.
	maxReviews = 128
)

// ErrNoReview is the one error of a Reviewer after which the token still counts.
var ErrNoReview = errors.New("upstream accepts the token but offers it no SelfSubjectReview")

// Reviewer asks upstream whose token it is.
type Reviewer interface {
	WhoIs(ctx context.Context, token string) (authenticationv1.UserInfo, error)
}

// Tokens maps the hashes of accepted bearer tokens to identities.
type Tokens struct {
	table    *store.Table[tokenRow]
	reviewer Reviewer
	// lastContact is upstream's time when the link was last up.
	lastContact func() time.Time
	reviews     singleflight.Group
	// reviewing has an element for each review under way.
	reviewing chan struct{}

	mu       sync.Mutex
	rows     map[string]tokenRow
	counts   map[string]int
	sequence uint64
	// presented holds each identity's latest token, in memory only.
	presented   map[string]Caller
	onPresented func(id string)
}

type tokenRow struct {
	Identity Identity `json:"identity"`
	// Expires is the token's exp claim, if it has one.
	Expires  time.Time `json:"expires,omitzero"`
	Sequence uint64    `json:"sequence"`
	// pod is read from the token when that is first presented to this process.
	pod *types.UID
}

// NewTokens loads the tokens that were accepted before.
func NewTokens(s *store.Store, reviewer Reviewer, lastContact func() time.Time) *Tokens {
	t := &Tokens{
		table: store.NewTable[tokenRow](s, "tokens"), reviewer: reviewer, lastContact: lastContact,
		rows: map[string]tokenRow{}, counts: map[string]int{}, reviewing: make(chan struct{}, maxReviews),
		presented: map[string]Caller{}, onPresented: func(string) {},
	}
	t.table.Load(func(hash string, row tokenRow) {
		t.rows[hash] = row
		t.counts[row.Identity.ID]++
		t.sequence = max(t.sequence, row.Sequence)
	})
	return t
}

// OnPresented registers a function that is told when Holdfast gets a new token
// to use on an identity's behalf. It must not block.
func (t *Tokens) OnPresented(notify func(id string)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.onPresented = notify
}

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
	t.mu.Unlock()
	if ok && !had {
		notify(id)
	}
	return row.Identity, ok
}

func expired(expires, contact time.Time) bool { return !expires.IsZero() && expires.Before(contact) }

// HasExpired reports whether a token's exp had passed when the link was last up.
func (t *Tokens) HasExpired(token string) bool { return expired(Expiry(token), t.lastContact()) }

// claims are the parts of a JWT that Holdfast reads. Upstream has vouched for the token, so its signature is not checked.
type claims struct {
	Exp        float64 `json:"exp"`
	Kubernetes struct {
		Pod struct {
			UID types.UID `json:"uid"`
		} `json:"pod"`
	} `json:"kubernetes.io"`
}

func claimsOf(token string) (c claims) {
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &c) // What is no JWT has no claims.
	}
	return c
}

// Expiry returns a token's exp claim, or zero.
func Expiry(token string) time.Time {
	exp := claimsOf(token).Exp
	if exp <= 0 || exp > 1e11 {
		return time.Time{}
	}
	return time.Unix(int64(exp), 0)
}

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

// Learn starts to find out whose token the caller has, unless that is known. A receive from the channel waits until the
// attempt is over.
func (t *Tokens) Learn(c Caller) <-chan singleflight.Result {
	if c.hash == "" || t.has(c.hash) {
		return nothingToLearn
	}
	return t.reviews.DoChan(c.hash, func() (any, error) {
		select {
		case t.reviewing <- struct{}{}:
			t.learn(c)
			<-t.reviewing
		default:
		}
		return nil, nil
	})
}

var nothingToLearn = func() chan singleflight.Result {
	c := make(chan singleflight.Result)
	close(c)
	return c
}()

// LearnIssued learns a token from a TokenRequest, so that its pod can use it offline without having used it online.
func (t *Tokens) LearnIssued(token string) <-chan singleflight.Result {
	return t.Learn(tokenCaller(token))
}

func (t *Tokens) learn(c Caller) {
	// Another review may have ended since Learn looked.
	if t.has(c.hash) {
		return
	}
	if who, ok := t.review(c); ok {
		t.add(c.hash, tokenRow{Identity: who, Expires: Expiry(c.Credential.Token)})
	}
}

// These differ between tokens that have the same rights.
var incidentalExtras = []string{
	"authentication.kubernetes.io/credential-id",
	"authentication.kubernetes.io/pod-name",
	"authentication.kubernetes.io/pod-uid",
}

// KubeProxy is the user that kubeadm runs kube-proxy as.
const KubeProxy = "system:serviceaccount:kube-system:kube-proxy"

func (t *Tokens) review(c Caller) (Identity, bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	user, err := t.reviewer.WhoIs(ctx, c.Credential.Token)
	if errors.Is(err, ErrNoReview) {
		return Identity{ID: idOf("token-", c.hash), Name: "an unnamed token"}, true
	}
	if err != nil || user.Username == "" {
		return Identity{}, false
	}
	slices.Sort(user.Groups)
	maps.DeleteFunc(user.Extra, func(key string, _ authenticationv1.ExtraValue) bool { return slices.Contains(incidentalExtras, key) })
	essential := user.Username == KubeProxy || user.Username == "system:kube-proxy" || slices.Contains(user.Groups, "system:nodes")
	return Identity{ID: idOf("user-", user), Name: user.Username, IsNodeIdentity: essential}, true
}

func (t *Tokens) has(hash string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, ok := t.rows[hash]
	return ok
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
	row.Sequence = t.sequence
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
	if t.counts[id]--; t.counts[id] == 0 {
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

// ForgetExpired makes the expiry of tokens durable: after a restart there is no time of last contact to compare with.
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

// Hash returns what a token is known by on disk.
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
