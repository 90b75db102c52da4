# kubelet cannot learn of a pod through a proxy that is that very pod. So this pod does not
# serve: it runs `holdfast install`, which leaves a service that starts before kubelet.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: holdfast
  labels:
    app.kubernetes.io/name: holdfast
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast
  # kubelet reports through Holdfast, so it cannot report that Holdfast is dead. The control plane
  # marks the pod unready itself, about 50 s later, and a rollout must wait for longer than that.
  minReadySeconds: 120
  updateStrategy:
    rollingUpdate:
      # Nodes that are offline count as unavailable too.
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: holdfast
    spec:
      nodeSelector:
        kubernetes.io/os: linux
        holdfast.io/state: installed
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      # It acts with the node's own certificate, and needs no rights in the cluster.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # To try a request through Holdfast, which listens on loopback.
      hostNetwork: true
      dnsPolicy: Default
      # Time to roll back, if the pod is deleted halfway.
      terminationGracePeriodSeconds: 300
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: install
          image: holdfast
          imagePullPolicy: IfNotPresent
          args: [install]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            # The usual type for containers may not touch the node's files.
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - {name: config, mountPath: /etc/holdfast, readOnly: true}
            - {name: kubeconfig, mountPath: /etc/kubernetes/kubelet.conf, readOnly: true}
            - {name: certificate, mountPath: /var/lib/kubelet/pki, readOnly: true}
            - {name: state, mountPath: /var/lib/holdfast, readOnly: true}
            - {name: systemd, mountPath: /run/systemd/private, readOnly: true}
            - {name: units, mountPath: /etc/systemd/system}
            - {name: home, mountPath: /opt/holdfast}
      containers:
        - name: holdfast
          image: holdfast
          imagePullPolicy: IfNotPresent
          args: [pause]
          # systemd restarts Holdfast within a second, so most crashes fall between two probes.
          # With --min-uptime, each restart fails enough of them to count.
          readinessProbe:
            exec:
              command: [/holdfast, ready, --min-uptime=30s]
            periodSeconds: 10
            timeoutSeconds: 9
            failureThreshold: 2
          resources:
            requests: {cpu: 1m, memory: 16Mi}
          securityContext:
            runAsUser: 65534
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/holdfast, readOnly: true}
      volumes:
        - name: config
          configMap: {name: holdfast}
        - name: kubeconfig
          hostPath: {path: /etc/kubernetes/kubelet.conf, type: File}
        - name: certificate
          hostPath: {path: /var/lib/kubelet/pki, type: Directory}
        - name: state
          hostPath: {path: /var/lib/holdfast, type: DirectoryOrCreate}
        - name: systemd
          hostPath: {path: /run/systemd/private, type: Socket}
        - name: units
          hostPath: {path: /etc/systemd/system, type: Directory}
        - name: home
          hostPath: {path: /opt/holdfast, type: DirectoryOrCreate}
