# The settings of holdfast serve. Leave out kubeconfig: it is kubelet's.
apiVersion: holdfast.io/v1alpha1
# With neither podAccess nor podAccessScope here, a first install chooses podAccessScope: system.
# For the sites of a fleet, set siteLabel here and apply config/site/rbac.yaml. To set siteCAFile, add
# that file to this one's ConfigMap, and give its name alone.
