# A pod that serves its volumes over HTTP, behind a Service.
# $NAME, $NODE and $IMAGE are filled in by the test.
apiVersion: v1
kind: ConfigMap
metadata: {name: $NAME}
data: {value: config of $NAME}
---
apiVersion: v1
kind: Secret
metadata: {name: $NAME}
stringData: {value: secret of $NAME}
---
apiVersion: v1
kind: Service
metadata: {name: $NAME}
spec:
  selector: {app: $NAME}
  ports: [{port: 80}]
---
apiVersion: v1
kind: Pod
metadata:
  name: $NAME
  labels: {app: $NAME}
spec:
  nodeSelector: {kubernetes.io/hostname: $NODE}
  terminationGracePeriodSeconds: 1
  containers:
    - name: web
      image: $IMAGE
      command:
        - sh
        - -c
        - ": >/www/scratch/ready && ln -s /var/run/secrets/kubernetes.io/serviceaccount/token /www/token && exec httpd -f -vv -h /www"
      readinessProbe:
        httpGet: {port: 80, path: /scratch/ready}
        periodSeconds: 1
      volumeMounts:
        - {name: config, mountPath: /www/config}
        - {name: secret, mountPath: /www/secret}
        - {name: scratch, mountPath: /www/scratch}
  volumes:
    - {name: config, configMap: {name: $NAME}}
    - {name: secret, secret: {secretName: $NAME}}
    - {name: scratch, emptyDir: {}}
