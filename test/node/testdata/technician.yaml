# The shop of docs/technician.md. Each pod works only if its setting matches the file of that name in the node's
# /var/lib/shop, which stands for where the device really is. $IMAGE is filled in by the test.
apiVersion: v1
kind: ConfigMap
metadata: {name: till, namespace: shop}
data: {printer: 192.168.1.50}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: scale, namespace: shop}
data: {port: ttyUSB0}
---
apiVersion: v1
kind: Secret
metadata: {name: till, namespace: shop}
stringData: {pin: secret of the till}
---
# It reads a file at its start, and with a wrong value runs but is not ready. It logs each request to port 80.
apiVersion: v1
kind: Pod
metadata: {name: till, namespace: shop}
spec:
  terminationGracePeriodSeconds: 1
  tolerations: [{operator: Exists, effect: NoExecute}]
  containers:
    - name: till
      image: $IMAGE
      command:
        - sh
        - -ec
        - |
          echo "the till starts"
          mkdir /www
          printer=`cat /etc/till/printer`
          echo "$printer" >/www/printer
          if test "$printer" = "`cat /shop/printer`"; then
            echo "printing on $printer"
            touch /www/ready
          else
            echo "cannot reach the printer at $printer"
          fi
          httpd -p 81 -h /www
          exec httpd -f -vv -h /www 2>&1
      envFrom: [{secretRef: {name: till}}]
      readinessProbe:
        httpGet: {port: 81, path: /ready}
        periodSeconds: 1
      volumeMounts:
        - {name: settings, mountPath: /etc/till}
        - {name: shop, mountPath: /shop}
  volumes:
    - {name: settings, configMap: {name: till}}
    - {name: shop, hostPath: {path: /var/lib/shop}}
---
# It takes its setting from the environment, and with a wrong value exits.
apiVersion: v1
kind: Pod
metadata: {name: scale, namespace: shop}
spec:
  terminationGracePeriodSeconds: 1
  tolerations: [{operator: Exists, effect: NoExecute}]
  containers:
    - name: scale
      image: $IMAGE
      command:
        - sh
        - -ec
        - |
          test "$PORT" = "`cat /shop/port`" || { echo "no scale on $PORT"; exit 1; }
          echo "weighing on $PORT"
          exec sleep 2147483647
      env:
        - {name: PORT, valueFrom: {configMapKeyRef: {name: scale, key: port}}}
      volumeMounts:
        - {name: shop, mountPath: /shop}
  volumes:
    - {name: shop, hostPath: {path: /var/lib/shop}}
