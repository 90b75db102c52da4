# A pod that serves a folder of its node, and gets no address until that folder exists.
# $NAME, $NODE and $SERVICE are filled in by the test.
apiVersion: v1
kind: Pod
metadata:
  name: $NAME
  labels: {app: $SERVICE}
spec:
  nodeName: $NODE
  automountServiceAccountToken: false
  dnsPolicy: Default
  tolerations: [{operator: Exists}]
  containers:
    - name: web
      image: localhost/busybox:1
      command: [httpd, -f, -h, /www]
      readinessProbe:
        httpGet: {port: 80, path: /ready}
        periodSeconds: 1
        timeoutSeconds: 3
        failureThreshold: 1
      volumeMounts: [{name: www, mountPath: /www}]
  volumes: [{name: www, hostPath: {path: /var/www/$NAME, type: Directory}}]
