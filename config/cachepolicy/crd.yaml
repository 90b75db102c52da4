apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cachepolicies.holdfast.io
spec:
  group: holdfast.io
  scope: Cluster
  names:
    kind: CachePolicy
    listKind: CachePolicyList
    plural: cachepolicies
    singular: cachepolicy
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            CachePolicy says what Holdfast stores on the nodes that it selects. Policies apply over the
            node's own configuration, in the order of their names.
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                nodeSelector:
                  type: object
                  description: The nodes that the policy applies to. Without it, all do.
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties:
                        type: string
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key:
                            type: string
                          operator:
                            type: string
                            enum: [In, NotIn, Exists, DoesNotExist]
                          values:
                            type: array
                            items:
                              type: string
                listConflict:
                  type: string
                  description: What becomes of a list that conflicts with another of its client's.
                  enum: [refuse, keep-both]
                clients:
                  type: array
                  description: Conflict policies of single clients.
                  maxItems: 256
                  items:
                    type: object
                    required: [name, listConflict]
                    properties:
                      name:
                        type: string
                        description: The part of the client's User-Agent before the slash.
                        pattern: '^[^/ ]+$'
                      listConflict:
                        type: string
                        enum: [refuse, keep-both]
                neverStore:
                  type: array
                  description: Resources that are relayed but never stored. What is stored of them is erased.
                  maxItems: 256
                  items:
                    type: string
                    pattern: '^([a-z0-9-]+(\.[a-z0-9-]+)*|serviceaccounts/token)$'
                localLeases:
                  type: array
                  description: >-
                    Leases that can be renewed offline, as NAMESPACE/NAME with globs. Every candidate for such a
                    Lease must run on one node, or an outage gives two leaders.
                  maxItems: 256
                  items:
                    type: string
                    maxLength: 512
                    pattern: '^([a-z0-9.*?-]|\[\^?([a-z0-9.](-[a-z0-9.])?)+\])+/([a-z0-9.*?-]|\[\^?([a-z0-9.](-[a-z0-9.])?)+\])+$'
                    x-kubernetes-validations:
                      - rule: "!self.startsWith('kube-node-lease/')"
                        message: >-
                          a Lease in kube-node-lease can never be local: it tells the control plane that its node
                          is alive, which only a real renewal can do
