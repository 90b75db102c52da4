# One node's replica of CoreDNS. $NAME and $NODE are filled in by the test.
apiVersion: v1
kind: Pod
metadata:
  name: $NAME
  labels: {app: dns}
spec:
  nodeName: $NODE
  serviceAccountName: coredns
  dnsPolicy: Default
  tolerations: [{operator: Exists}]
  containers:
    - name: coredns
      image: localhost/coredns:1
      args: [-conf, /etc/coredns/Corefile]
      readinessProbe:
        httpGet: {port: 8181, path: /ready}
        periodSeconds: 1
        timeoutSeconds: 3
      volumeMounts: [{name: config, mountPath: /etc/coredns}]
  volumes: [{name: config, configMap: {name: coredns}}]
