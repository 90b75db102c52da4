# Generated from deploy/daemonset/install by make chart. Do not edit.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  labels:
    app.kubernetes.io/name: holdfast
  name: holdfast
spec:
  minReadySeconds: 120
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast
  template:
    metadata:
      labels:
        app.kubernetes.io/name: holdfast
    spec:
      automountServiceAccountToken: false
      containers:
      - args:
        - pause
        image: holdfast
        imagePullPolicy: IfNotPresent
        name: holdfast
        readinessProbe:
          exec:
            command:
            - /holdfast
            - ready
            - --min-uptime=30s
          failureThreshold: 2
          periodSeconds: 10
          timeoutSeconds: 9
        resources:
          requests:
            cpu: 1m
            memory: 16Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          runAsUser: 65534
        volumeMounts:
        - mountPath: /etc/holdfast
          name: config
          readOnly: true
      dnsPolicy: Default
      enableServiceLinks: false
      hostNetwork: true
      initContainers:
      - args:
        - install
        image: holdfast
        imagePullPolicy: IfNotPresent
        name: install
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsUser: 0
          seLinuxOptions:
            type: spc_t
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etc/holdfast
          name: config
          readOnly: true
        - mountPath: /etc/kubernetes/kubelet.conf
          name: kubeconfig
          readOnly: true
        - mountPath: /var/lib/kubelet/pki
          name: certificate
          readOnly: true
        - mountPath: /var/lib/holdfast
          name: state
          readOnly: true
        - mountPath: /run/systemd/private
          name: systemd
          readOnly: true
        - mountPath: /etc/systemd/system
          name: units
        - mountPath: /opt/holdfast
          name: home
      nodeSelector:
        holdfast.io/state: installed
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      terminationGracePeriodSeconds: 300
      tolerations:
      - operator: Exists
      volumes:
      - configMap:
          name: holdfast
        name: config
      - hostPath:
          path: /etc/kubernetes/kubelet.conf
          type: File
        name: kubeconfig
      - hostPath:
          path: /var/lib/kubelet/pki
          type: Directory
        name: certificate
      - hostPath:
          path: /var/lib/holdfast
          type: DirectoryOrCreate
        name: state
      - hostPath:
          path: /run/systemd/private
          type: Socket
        name: systemd
      - hostPath:
          path: /etc/systemd/system
          type: Directory
        name: units
      - hostPath:
          path: /opt/holdfast
          type: DirectoryOrCreate
        name: home
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
