# The settings of holdfast serve. Leave out kubeconfig: it is kubelet's.
apiVersion: holdfast.io/v1alpha1
