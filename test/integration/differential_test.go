package integration

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var (
	labelTerms = []string{
		"tier=web", "tier==db", "tier!=web", "tier=", "tier", "!tier", "tier in (web,db)", "tier notin (db)",
		"rank>1", "rank<2", "rank in (0, 3)", "example.com/edge", "absent=x",
	}
	nameTerms      = []string{"metadata.name=a", "metadata.name!=b", "metadata.name==absent"}
	namespaceTerms = []string{"metadata.namespace=north", "metadata.namespace!=south"}
)

// The narrow identity stores only this slice of each resource.
const narrowNamespace, narrowLabels = "north", "tier!=web"

// question is one read of the differential test.
type question struct {
	path, accept string
	limit        int
	// inSlice is set when the narrow identity's view is sure to cover the question.
	inSlice bool
}

func terms(d dice, choices []string) (chosen []string) {
	for range pick(d, 0, 0, 1, 1, 2) {
		chosen = append(chosen, pick(d, choices...))
	}
	return chosen
}

func randomAccept(d dice, metadata string) string {
	return pick(d, asJSON, asProtobuf, asYAML, "*/*", asProtobuf+","+asJSON, asYAML+";q=0.5,"+asJSON, "text/html,"+asYAML,
		asJSON+metadata, asProtobuf+metadata, asProtobuf+metadata+","+asJSON, asTable, asTable+","+asJSON, asJSON+";as=Unknown;g=x;v=v1,"+asYAML)
}

func randomGet(d dice, r worldResource) question {
	path := r.path(pick(d, worldNamespaces...)) + "/" + pick(d, append(worldNames, "absent")...)
	return question{path: query(path, "resourceVersion", pick(d, "", "0")), accept: randomAccept(d, toMetadata)}
}

func randomList(d dice, r worldResource, storedRV string) question {
	namespace := pick(d, append(worldNamespaces, narrowNamespace, "", "", "absent")...)
	labels, fields := terms(d, labelTerms), slices.Concat(nameTerms, r.fields)
	if !r.clusterScoped {
		fields = append(fields, namespaceTerms...)
	}
	if d.oneIn(4) {
		labels = append(labels, narrowLabels)
	}
	q := question{
		accept:  randomAccept(d, toMetadataList),
		inSlice: (r.clusterScoped || namespace == narrowNamespace) && slices.Contains(labels, narrowLabels),
	}
	q.path = query(r.path(namespace), "labelSelector", strings.Join(labels, ","), "fieldSelector", strings.Join(terms(d, fields), ","))
	switch d.IntN(6) {
	case 0:
		q.path = query(q.path, "resourceVersion", "0")
		return q
	case 1:
		q.path = query(q.path, "resourceVersion", storedRV, "resourceVersionMatch", "NotOlderThan")
	case 2:
		// Only the identity with the full view has it at this very version.
		q.path, q.inSlice = exactly(q.path, storedRV), false
	}
	if d.oneIn(3) {
		q.limit = pick(d, 1, 2, 5, 500)
		q.path = query(q.path, "limit", strconv.Itoa(q.limit))
	}
	return q
}

// Not parallel: it starts a cluster, in which nothing may change.
func TestOfflineAnswersEqualTheAPIServers(t *testing.T) {
	const questions, maxFailures = 1200, 10
	f, d := startAlone(t), newDice(t, 0)
	resources := f.populate(d)
	narrowCert, err := f.cluster.CA.Issue("narrow", "system:masters")
	check(t, err)
	narrowConfig := f.writeFile("narrow.conf", "")
	check(t, f.link.WriteKubeconfig(narrowConfig, narrowCert))
	f.holdfast.Args = append(f.holdfast.Args, "--client-kubeconfig", narrowConfig)
	f.restart()
	narrow := f.as(narrowCert)

	storedRV := map[string]string{}
	for _, r := range resources {
		storedRV[r.plural] = f.operator.accepting(r.storedAs).warm(r.path("")).rv()
		narrow.accepting(r.storedAs).warm(labelled(r.path(narrowNamespace), narrowLabels))
	}
	f.cut()
	f.restart()

	var failures, withObjects, fromSlice, refused int
	for range questions {
		r := pick(d, resources...)
		q := randomList(d, r, storedRV[r.plural])
		if d.oneIn(5) {
			q = randomGet(d, r)
		}
		// The pages must add up to the whole list. Upstream's own do not always: 1.34.3
		// repeats the first page of a list across namespaces that selects on metadata.namespace.
		want := answerOf(f.direct.accepting(q.accept).get(query(q.path, "limit", "")))
		if len(want.Objects) > 0 {
			withObjects++
		}
		for _, caller := range []struct {
			client  client
			covered bool
		}{{f.operator, true}, {narrow, q.inSlice}} {
			pages := caller.client.accepting(q.accept).pages(q.path)
			// Where upstream itself rejects the question, as it does protobuf for a custom resource, no view covers it.
			answerable := want.Code == http.StatusOK || want.Code == http.StatusNotFound
			if pages[0].code == http.StatusServiceUnavailable && (!caller.covered || !answerable) {
				refused++
				continue
			}
			err := equal(pages[0].request, answerOf(pages...), want)
			if q.limit > 0 && len(pages[0].items()) > q.limit {
				t.Errorf("%s: a page has %d items", pages[0].request, len(pages[0].items()))
			}
			if err != nil {
				t.Errorf("%v\n%.300v", err, pages[0])
				if failures++; failures == maxFailures {
					t.FailNow()
				}
			}
		}
		if q.inSlice {
			fromSlice++
		}
	}
	t.Logf("%d questions: %d with objects, %d inside the narrow view; %d answers refused", questions, withObjects, fromSlice, refused)
	if withObjects < questions/4 || fromSlice == 0 || refused == 0 {
		t.Error("the questions are too one-sided to prove much")
	}
}
