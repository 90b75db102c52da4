package identity

import (
	"maps"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
)

// KubeProxy is the user that kubeadm runs kube-proxy as.
const KubeProxy = "system:serviceaccount:kube-system:kube-proxy"

// IsKubeProxy reports whether a user name is one of the two that kube-proxy usually has.
func IsKubeProxy(user string) bool { return user == KubeProxy || user == "system:kube-proxy" }

// These extras differ between tokens that have the same rights. Any other extra may narrow a user's rights, as
// OpenShift's scopes do, or tell apart the people who share a role, as EKS's sessionName does.
var (
	kubernetesExtras = []string{
		"authentication.kubernetes.io/credential-id",
		"authentication.kubernetes.io/pod-name",
		"authentication.kubernetes.io/pod-uid",
	}
	// providerExtras are those of EKS and GKE. The first release took them for a part of the identity.
	providerExtras = []string{"accessKeyId", "iam.gke.io/user-assertion", "user-assertion.cloud.google.com"}
)

func userID(user authenticationv1.UserInfo, ignoredExtras []string) string {
	user.Groups, user.Extra = slices.Sorted(slices.Values(user.Groups)), maps.Clone(user.Extra)
	for _, key := range ignoredExtras {
		delete(user.Extra, key)
	}
	return idOf("user-", user)
}

// identityOf returns the identity of a user whom upstream has named.
//
// The first release stored a user with providerExtras under one ID for each renewal. An ID is a hash, so only a review
// that gives the very same extras proves whose it is. The first one that is proven becomes the user's ID for good, and
// so nothing that is stored under it has to move.
func (t *Tokens) identityOf(user authenticationv1.UserInfo) Identity {
	id, formerID := userID(user, slices.Concat(kubernetesExtras, providerExtras)), userID(user, kubernetesExtras)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.keptIDs[id] == "" && t.counts[id] == 0 && t.counts[formerID] > 0 {
		t.keptIDs[id] = formerID
		t.keptIDTable.Put(id, formerID)
	}
	if kept := t.keptIDs[id]; kept != "" {
		id = kept
	}
	isNode := IsKubeProxy(user.Username) || slices.Contains(user.Groups, "system:nodes")
	return Identity{ID: id, Name: user.Username, IsNodeIdentity: isNode}
}

// migrationRetry is how long a token whose review has failed, as it does offline, waits for the next.
const migrationRetry = 10 * time.Second

// migrate reviews a token that the first release stored once more, so that identityOf can hand its cache on to the
// user's next token. It needs the lock.
func (t *Tokens) migrate(c Caller, row tokenRow) {
	// A service account has none of the providerExtras.
	if row.Migrated || strings.HasPrefix(row.Identity.Name, serviceAccountPrefix) || time.Now().Before(row.migrateAfter) {
		return
	}
	row.migrateAfter = time.Now().Add(migrationRetry)
	t.rows[c.hash] = row
	go func() {
		_, reviewed := t.review(c)
		t.mu.Lock()
		defer t.mu.Unlock()
		if row, stored := t.rows[c.hash]; stored && reviewed {
			row.Migrated = true
			t.rows[c.hash] = row
			t.table.Put(c.hash, row)
		}
	}()
}
