# A pod behind the Service "pool", which other pods may join. /name differs with each start of the container, and the pod
# is ready while /ready exists. $NAME, $NODE and $SERVICE, the value of the pool's label, are filled in by the test.
apiVersion: v1
kind: Service
metadata: {name: pool}
spec:
  selector: {pool: $SERVICE}
  ports: [{port: 80}]
---
apiVersion: v1
kind: Pod
metadata:
  name: $NAME
  labels: {pool: $SERVICE}
spec:
  nodeName: $NODE
  terminationGracePeriodSeconds: 1
  tolerations: [{operator: Exists}]
  containers:
    - name: web
      image: localhost/busybox:1
      command:
        - sh
        - -c
        - mkdir /www && touch /www/ready && echo -n $(hostname) $(cat /proc/sys/kernel/random/uuid) >/www/name && exec httpd -f -h /www
      readinessProbe:
        httpGet: {port: 80, path: /ready}
        periodSeconds: 1
        timeoutSeconds: 3
        failureThreshold: 1
