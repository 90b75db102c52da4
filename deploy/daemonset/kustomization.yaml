# Label a node holdfast.io/state=installed to protect it, and holdfast.io/state=removed to undo that.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - install
  - uninstall
# The name carries a hash of the file, so a change to it rolls out as an upgrade does.
configMapGenerator:
  - name: holdfast
    files: [config.yaml]
