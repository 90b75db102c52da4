# Generated from deploy/tolerations/policy-v1.yaml by make chart. Do not edit.
# Pods in namespaces labelled holdfast.io/outlast-outages=true stay bound to
# their node for as long as it is unreachable. They do not move if it dies.
#
# For Kubernetes 1.36 and later. policy.yaml is the same for 1.34 and 1.35.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: holdfast-outlast-outages
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  mutations:
    # The first toleration that matches a taint decides. So the pod's own for
    # these two taints, the 300 s defaults among them, are taken out, last
    # first, and the unbounded ones go in front of any catch-all.
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          !has(object.spec.tolerations) ? [] : object.spec.tolerations
            .transformList(i, t, size(object.spec.tolerations) - 1 - i)
            .filter(i, object.spec.tolerations[i].?effect.orValue("") == "NoExecute" &&
              object.spec.tolerations[i].?key.orValue("") in ["node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"])
            .map(i, JSONPatch{op: "remove", path: "/spec/tolerations/" + string(i)})
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          (has(object.spec.tolerations) ? [] : [JSONPatch{op: "add", path: "/spec/tolerations", value: []}]) +
          ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].map(key, JSONPatch{
            op: "add", path: "/spec/tolerations/0",
            value: {"key": key, "operator": "Exists", "effect": "NoExecute"}
          })
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: holdfast-outlast-outages
spec:
  policyName: holdfast-outlast-outages
  matchResources:
    namespaceSelector:
      matchLabels:
        holdfast.io/outlast-outages: "true"
