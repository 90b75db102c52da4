# A pod that serves a CSI volume, and a pod that keeps fetching a file from it by the Service's name.
apiVersion: v1
kind: PersistentVolume
metadata: {name: prices}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  csi: {driver: folders.holdfast.io, volumeHandle: prices}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: prices}
spec:
  volumeName: prices
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: files}
spec:
  selector: {app: files}
  ports: [{port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: files}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: files}}
  template:
    metadata: {labels: {app: files}}
    spec:
      terminationGracePeriodSeconds: 1
      tolerations: [{operator: Exists}]
      containers:
        - name: files
          image: localhost/files:1
          command: [httpd, -f, -h, /www]
          volumeMounts: [{name: prices, mountPath: /www}]
      volumes: [{name: prices, persistentVolumeClaim: {claimName: prices}}]
---
apiVersion: v1
kind: Pod
metadata: {name: till}
spec:
  restartPolicy: Always
  terminationGracePeriodSeconds: 1
  tolerations: [{operator: Exists}]
  containers:
    - name: till
      image: localhost/busybox:1
      command:
        - sh
        - -c
        - |
          echo "$KUBERNETES_SERVICE_HOST" >/out/api-server
          for try in $(seq 3000); do
            busybox timeout 2 wget -q -O /out/part http://files.default.svc.cluster.local/list && mv /out/part /out/list
            sleep 0.5
          done
      volumeMounts: [{name: out, mountPath: /out}]
  # A reboot empties this folder.
  volumes: [{name: out, hostPath: {path: /run/till, type: DirectoryOrCreate}}]
