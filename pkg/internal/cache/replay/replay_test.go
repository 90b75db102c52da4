package replay

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
)

var node = Owner{Identity: "node", IsNodeIdentity: true}

// afterRestart returns a new Replayer on what record left on disk.
func afterRestart(t *testing.T, record func(*Replayer)) *Replayer {
	dir := t.TempDir()
	s, stop := storetest.Open(t, dir)
	record(New(s))
	stop()
	s, _ = storetest.Open(t, dir)
	return New(s)
}

func answerOf(kind string, message scheme.Message, encoding wire.Encoding) wire.Object {
	item, _ := scheme.Encode(message, encoding) // These types always encode.
	return wire.Object{Type: wire.Type{APIVersion: "authentication.k8s.io/v1", Kind: kind}, Item: item}
}

func TestAFullStoreEvictsFromWhoeverUsesMost(t *testing.T) {
	s, _ := storetest.Open(t, t.TempDir())
	bounded := newBoundedStore[struct{}](s, "test", limits{count: 4, bytes: 400, nodeFraction: 1, podsFraction: 1})
	put := func(owner Owner, name string, size int) {
		bounded.put(owner.Identity+name, entry[struct{}]{Owner: owner}, make([]byte, size))
	}
	put(node, "", 400)
	put(Owner{Identity: "quiet"}, "", 10)
	for i := range 10 {
		put(Owner{Identity: "noisy"}, strconv.Itoa(i), 10)
	}
	put(Owner{Identity: "huge"}, "", 401)
	storetest.Flush(s)
	var kept []string
	bounded.bodyRows.Load(func(key string, _ []byte) { kept = append(kept, key) })
	if want := []string{"node", "noisy7", "noisy8", "noisy9", "quiet"}; !slices.Equal(kept, want) || len(bounded.entries) != len(want) {
		t.Errorf("kept %v with %d labels, want %v", kept, len(bounded.entries), want)
	}
}

func TestAReviewIsReplayedButItsTokenIsNotStored(t *testing.T) {
	for _, c := range []struct {
		encoding wire.Encoding
		token    string
		replayed bool
	}{{wire.JSON, "reviewed-token", true}, {wire.Protobuf, "reviewed-token", true}, {wire.JSON, "reviewed-token<escaped>", false}} {
		key := ReviewKey{Token: c.token}
		answer := answerOf("TokenReview", &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: c.token}}, c.encoding)
		r := afterRestart(t, func(r *Replayer) { r.Reviews.Record(node, key, answer) })
		got, _, ok := r.Reviews.Replay(node.Identity, key)
		if ok != c.replayed || ok && !bytes.Equal(got.Append(nil), answer.Append(nil)) {
			t.Errorf("%+v: got %q, %v", c, got.Item.Raw, ok)
		}
		r.Reviews.bodyRows.Load(func(key string, body []byte) {
			var stored storedReview
			if err := json.Unmarshal(body, &stored); err != nil || bytes.Contains(bytes.Join(stored.Parts, []byte(key)), []byte("reviewed-token")) {
				t.Errorf("%+v: stored %q, error %v", c, stored.Parts, err)
			}
		})
		_, _, toOther := r.Reviews.Replay("pod", key)
		_, _, forOther := r.Reviews.Replay(node.Identity, ReviewKey{Token: c.token, Audiences: []string{"other"}})
		if toOther || forOther {
			t.Errorf("%+v: replayed to another caller: %v, for another audience: %v", c, toOther, forOther)
		}
	}
}

func TestAReviewWithAnUnknownFieldHasNoKey(t *testing.T) {
	info := &request.Info{Query: request.Query{Resource: accessReviews}}
	for body, want := range map[string]bool{`{"spec":{"user":"u"}}`: true, `{"spec":{"user":"u","resourceAttributes":{"newer":1}}}`: false, `{`: false} {
		if _, ok := ParseReview(info, "", wire.MediaJSON, []byte(body)); ok != want {
			t.Errorf("%s: got %v", body, ok)
		}
	}
}

func TestAPodsTokenAnswersOnlyTheVerySameRequest(t *testing.T) {
	ask := func(account, uid, audiences string) TokenKey {
		body := `{"spec":{"audiences":[` + audiences + `],"boundObjectRef":{"kind":"Pod","name":"p","uid":"` + uid + `"}}}`
		key, ok := ParseTokenRequest(request.Query{Namespace: "ns", Name: account}, wire.MediaJSON, []byte(body))
		if ok != (uid != "") {
			t.Errorf("%s can be replayed: %v", body, ok)
		}
		return key
	}
	asked := ask("sa", "1", `"a","b"`)
	answer := answerOf("TokenRequest", &authenticationv1.TokenRequest{Status: authenticationv1.TokenRequestStatus{Token: "issued"}}, wire.Protobuf)
	r := afterRestart(t, func(r *Replayer) { r.Tokens.Record(node, TokenInfo{Key: asked}, answer) })
	replayed := func(id string, key TokenKey) bool {
		got, _, ok := r.Tokens.Replay(id, key)
		return ok && IssuedToken(got) == "issued"
	}
	if !replayed(node.Identity, ask("sa", "1", `"b","a"`)) || replayed("pod", asked) {
		t.Error("the token should go to its owner, and to nobody else")
	}
	for _, other := range []TokenKey{ask("admin", "1", `"a","b"`), ask("sa", "2", `"a","b"`), ask("sa", "", `"a","b"`), ask("sa", "1", `"a"`)} {
		if replayed(node.Identity, other) {
			t.Errorf("replayed for %+v", other)
		}
	}
	if r.Obey(func(resource string) bool { return resource != TokenResource }); replayed(node.Identity, asked) {
		t.Error("the token outlived a policy against storing it")
	}
}

func TestADocumentGoesOnlyToAClientThatAcceptsIt(t *testing.T) {
	const aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
	body := bytes.Repeat([]byte("large "), compressAbove)
	r := afterRestart(t, func(r *Replayer) {
		r.Documents.Record(node, DocumentKey{"/apis", aggregated}, Document{Code: http.StatusOK, ContentType: aggregated, Body: body})
	})
	for accept, want := range map[string]bool{aggregated: true, "text/html," + aggregated: true, wire.MediaJSON: false, "": false} {
		if got, ok := r.Documents.Replay(node.Identity, DocumentKey{"/apis", accept}); ok != want || ok && !bytes.Equal(got.Body, body) {
			t.Errorf("Accept %q: got %d bytes, %v", accept, len(got.Body), ok)
		}
	}
	if _, ok := r.Documents.Replay("pod", DocumentKey{"/apis", aggregated}); ok {
		t.Error("replayed to another caller")
	}
	r.Documents.Record(node, DocumentKey{"/apis", ""}, Document{Code: http.StatusNotFound, Body: []byte("gone")})
	if got, _ := r.Documents.Replay(node.Identity, DocumentKey{"/apis", aggregated}); got.Code != http.StatusNotFound {
		t.Errorf("after a 404, got %d", got.Code)
	}
}

func TestMadeUpTokensDoNotPushOutAdmittedOnes(t *testing.T) {
	s, _ := storetest.Open(t, t.TempDir())
	reviews := Reviews{newBoundedStore[reviewInfo](s, "reviews", limits{count: 3, bytes: 1 << 20, nodeFraction: 1})}
	for _, token := range []string{"real", "junk-1", "junk-2", "junk-3", "junk-4"} {
		review := &authenticationv1.TokenReview{Status: authenticationv1.TokenReviewStatus{Authenticated: token == "real"}}
		reviews.Record(node, ReviewKey{Token: token}, answerOf("TokenReview", review, wire.JSON))
	}
	if _, _, ok := reviews.Replay(node.Identity, ReviewKey{Token: "real"}); !ok {
		t.Fatal("the admitted caller is forgotten")
	}
}
