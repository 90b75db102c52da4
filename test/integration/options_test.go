package integration

import (
	"net/http"
	"strconv"
	"testing"
)

func TestOfflinePaging(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll(five...)
	paged := query(f.configMaps(), "limit", "2")
	before := f.operator.pages(paged)
	f.cut()

	pages := f.operator.pages(paged)
	wantEqual(t, "the number of pages", len(pages), len(before))
	for i, page := range pages {
		page.wantCached(http.StatusOK).wantSameAs(before[i]).wantField(before[0].rv(), "metadata", "resourceVersion")
		wantEqual(t, "remainingItemCount", page.object().GetRemainingItemCount(), before[i].object().GetRemainingItemCount())
	}
	f.operator.get(query(paged, "continue", before[0].continueToken())).wantStatus(http.StatusGone)
}

// A client that is paging through the cache when the link returns must start again, not fail or get a mix.
func TestOfflineContinueTokenNeverMixesSnapshots(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll(five...)
	f.operator.warm(f.configMaps())
	f.cut()
	first := query(f.configMaps(), "limit", "3")
	second := query(first, "continue", f.operator.cached(first).continueToken())
	wantOldPageOrGone := func() {
		t.Helper()
		if got := f.operator.get(second); got.code != http.StatusGone {
			got.wantNames("d", "e")
		}
	}
	f.remove("d")
	f.reconnect()
	wantOldPageOrGone()
	f.operator.warm(f.configMaps())
	f.cut()
	wantOldPageOrGone()
}

func TestOfflineResourceVersions(t *testing.T) {
	t.Parallel()
	f := start(t)
	old := f.put("a", "first")
	f.put("a", "second")
	rv := f.operator.warm(f.configMaps()).rv()
	future := strconv.FormatUint(number(t, rv)+1_000_000, 10)
	f.cut()

	at := func(path, version string) string { return query(path, "resourceVersion", version) }
	notOlder := query(f.configMaps(), "resourceVersionMatch", "NotOlderThan")
	for _, path := range []string{at(f.configMaps(), "0"), at(f.configMaps(), old), at(notOlder, rv), exactly(f.configMaps(), rv)} {
		f.operator.cached(path).wantNames("a").wantField(rv, "metadata", "resourceVersion")
	}
	f.operator.cached(at(f.configMap("a"), old)).wantValue("second")

	for path, upstreams := range map[string]int{
		at(notOlder, future):                         http.StatusGatewayTimeout,
		at(f.configMap("a"), future):                 http.StatusGatewayTimeout,
		exactly(f.configMaps(), old):                 http.StatusGone,
		query(at(f.configMaps(), old), "limit", "1"): http.StatusGone,
	} {
		if got := f.operator.get(path); got.code != upstreams {
			got.wantRefused()
		}
	}
}

func TestMalformedRequestsGetAStatus(t *testing.T) {
	t.Parallel()
	f := startWarm(t)
	f.cut()
	for _, parameters := range []string{
		"labelSelector=%21%21", "fieldSelector=nonsense", "limit=many", "timeoutSeconds=soon",
		"resourceVersionMatch=Exact", "resourceVersion=1&resourceVersionMatch=Nearly", "sendInitialEvents=true",
	} {
		path := f.configMaps() + "?" + parameters
		want := f.direct.get(path)
		f.operator.get(path).wantSameAs(want).wantStatus(want.code)
	}
	for _, path := range []string{
		query(f.configMaps(), "continue", "nonsense"), query(f.configMaps(), "resourceVersion", "soon"),
		query(f.configMaps(), "fieldSelector", "data.value=first"), f.configMap("a%2Fb"), f.configMap("../secrets"), "/api/v1/namespaces//configmaps", "/",
	} {
		got := f.operator.get(path)
		if got.code < http.StatusBadRequest {
			t.Fatalf("want an error, got %v", got)
		}
		got.wantStatus(got.code)
	}
	f.operator.do(http.MethodPost, accessReviews, []byte(`{"spec":`)).wantField("Status", "kind")
	f.operator.cached(f.configMaps()).wantNames("a")
}
