# The same pod, running `holdfast uninstall` on the nodes with the other label.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../install]
nameSuffix: -uninstall
labels:
  - pairs:
      app.kubernetes.io/name: holdfast-uninstall
    includeSelectors: true
patches:
  - target: {kind: DaemonSet}
    patch: |
      - {op: replace, path: /spec/template/spec/nodeSelector/holdfast.io~1state, value: removed}
      - {op: replace, path: /spec/template/spec/initContainers/0/name, value: uninstall}
      - {op: replace, path: /spec/template/spec/initContainers/0/args, value: [uninstall]}
      # This pod is ready once Holdfast is gone.
      - {op: remove, path: /spec/template/spec/containers/0/readinessProbe}
      - {op: remove, path: /spec/minReadySeconds}
      # To remove the address of pod access.
      - {op: add, path: /spec/template/spec/initContainers/0/securityContext/capabilities/add, value: [NET_ADMIN]}
