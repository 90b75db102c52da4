# holdfast serve --config FILE
#
# Every key is shown with its default, except kubeconfig, which has none. A flag
# wins over its key. Relative paths are relative to this file.
apiVersion: holdfast.io/v1alpha1
kind: Configuration

# The node's own kubeconfig, which names the real API server. Its certificate
# files may rotate, or not exist yet.
kubeconfig: /etc/kubernetes/kubelet.conf
context: ""
# Other local clients that have certificates. Clients with tokens need no entry.
clientKubeconfigs: []
# Empty means the name in the node's certificate, or else the host name.
nodeName: ""

# Several API servers, in place of the kubeconfig's one. priority uses the first
# that is available; rr takes turns.
serverAddrs: []
lbMode: priority
# For a metered link: catch large lists up from the cache, and always ask for gzip.
resumeLists: false
# Also for a metered link: watch Services, EndpointSlices, Endpoints and Nodes once for all clients.
shareWatches: false

stateDir: /var/lib/holdfast
listen: 127.0.0.1:10268
# 0.0.0.0:10267 lets Prometheus scrape it.
adminListen: 127.0.0.1:10267

# refuse stores one list for each client, resource and namespace; keep-both stores up to 128.
listConflict: refuse
# For example: [{name: traefik, listConflict: keep-both}]
clients: []
# Resources, named as for kubectl get, such as [payments.example.com]. Pods that
# need what is listed here do not start offline.
neverStore: []
# Leases that can be renewed offline, such as [shop/till, "shop/printer-*"]. Every
# candidate for them must run on this node, or an outage gives two leaders.
localLeases: []
maxCacheSize: 512Mi
# Empty means a key in the state folder, beside the cache.
encryptionKeyFile: ""
verifyInterval: 12h
# Only time online counts.
eraseUnusedAfter: 168h

# cache-repair, cache-gc, event-outbox, cache-policy, site-label, node-condition.
# ["*", "-event-outbox"] leaves one out.
controllers: ["*"]
# local-endpoints, reachable-endpoints, kube-proxy-config, csi-migration,
# hold-updates, overrides and, with pod access, root-ca and either system-pods
# or kubernetes-service.
rewrites: ["*"]
# Lead the in-cluster settings of this node's new containers to Holdfast. With
# neither key set, a first holdfast install chooses the scope system.
podAccess: false
# system (host-network and kube-system pods) or all. Empty means all.
podAccessScope: ""
podAccessAddress: 169.254.68.1:10268

# The other nodes on this LAN, such as [192.168.1.11, "192.168.1.12:10269"]. The
# list may include this node, so that the whole site can share one file.
sitePeers: []
# Or a label's key, such as example.com/site: the Nodes that share this node's
# value. It needs config/site/rbac.yaml. With both keys, the site is the union.
siteLabel: ""
# It is opened only if one of those two is set.
siteListen: ":10269"
# The CA of the nodes' client certificates. Empty means the kubeconfig's.
siteCAFile: ""

# Codes that holdfast check leaves out, such as kube-proxy on a node that has none.
checkIgnore: []
# Where holdfast check learns about images. Empty means the usual socket of the
# runtime that the pods' statuses name.
containerRuntimeEndpoint: ""
kubeletRootDir: /var/lib/kubelet

logLevel: info
logFormat: text
