# The settings of holdfast serve. Leave out kubeconfig: it is kubelet's.
apiVersion: holdfast.io/v1alpha1
# With neither podAccess nor podAccessScope here, a first install chooses podAccessScope: system.
