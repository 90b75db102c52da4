# CoreDNS with in-cluster settings and nothing that knows of Holdfast.
# $NODE is filled in by the test.
apiVersion: v1
kind: ServiceAccount
metadata: {name: coredns}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: coredns}
rules:
  - apiGroups: ["", discovery.k8s.io]
    resources: [services, namespaces, endpoints, endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: coredns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coredns}
subjects: [{kind: ServiceAccount, namespace: default, name: coredns}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns}
data:
  Corefile: |
    .:53 {
        errors
        ready
        kubernetes cluster.local
    }
---
apiVersion: v1
kind: Service
metadata: {name: dns}
spec:
  clusterIP: 10.96.0.10
  selector: {app: coredns}
  ports: [{port: 53}]
---
apiVersion: v1
kind: Service
metadata: {name: headless}
spec:
  clusterIP: None
  selector: {app: front-$NODE}
---
apiVersion: v1
kind: Pod
metadata:
  name: coredns
  labels: {app: coredns}
spec:
  nodeSelector: {kubernetes.io/hostname: $NODE}
  serviceAccountName: coredns
  terminationGracePeriodSeconds: 1
  containers:
    - name: coredns
      image: localhost/coredns:1
      args: [-conf, /etc/coredns/Corefile]
      readinessProbe:
        httpGet: {port: 8181, path: /ready}
        periodSeconds: 1
      volumeMounts: [{name: config, mountPath: /etc/coredns}]
  volumes: [{name: config, configMap: {name: coredns}}]
