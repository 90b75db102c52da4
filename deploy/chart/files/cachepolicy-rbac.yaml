# Generated from config/cachepolicy/rbac.yaml by make chart. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast:read-cache-policies
rules:
  - apiGroups: [holdfast.io]
    resources: [cachepolicies]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast:read-cache-policies
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holdfast:read-cache-policies
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
