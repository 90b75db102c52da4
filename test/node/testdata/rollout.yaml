# One version of a DaemonSet behind a Service. As kustomize would have it, each version has a ConfigMap and a Secret of
# its own. /name differs with each start of the container. $NAME, $VERSION, $IMAGE and $ANNOTATIONS are filled in by the test.
apiVersion: v1
kind: ConfigMap
metadata: {name: $NAME-$VERSION}
data: {value: config of $NAME-$VERSION}
---
apiVersion: v1
kind: Secret
metadata: {name: $NAME-$VERSION}
stringData: {value: secret of $NAME-$VERSION}
---
apiVersion: v1
kind: Service
metadata: {name: $NAME}
spec:
  selector: {app: $NAME}
  ports: [{port: 80}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: $NAME}
spec:
  selector: {matchLabels: {app: $NAME}}
  template:
    metadata:
      labels: {app: $NAME, pool: $NAME}
      annotations: {$ANNOTATIONS}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: $IMAGE
          command: [sh, -c, "echo -n $(hostname) $(cat /proc/sys/kernel/random/uuid) >/www/name && exec httpd -f -h /www"]
          readinessProbe:
            httpGet: {port: 80, path: /name}
            periodSeconds: 1
            timeoutSeconds: 3
          volumeMounts:
            - {name: config, mountPath: /www/config}
            - {name: secret, mountPath: /www/secret}
      volumes:
        - {name: config, configMap: {name: $NAME-$VERSION}}
        - {name: secret, secret: {secretName: $NAME-$VERSION}}
