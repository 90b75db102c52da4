# Generated from config/site/rbac.yaml by make chart. Do not edit.
# For --site-label. From Kubernetes 1.32 a node may read only its own Node. RBAC
# cannot select by label, so this lets every node read all Nodes again.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast:find-site-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast:find-site-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holdfast:find-site-nodes
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
