# A network agent, cluster DNS and a storage driver, none of which knows of Holdfast.
# $DNS is filled in by the test.
apiVersion: v1
kind: Namespace
metadata: {name: network}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: agent, namespace: network}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: agent}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [nodes, nodes/status], verbs: [list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: agent}
subjects: [{kind: ServiceAccount, namespace: network, name: agent}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: network}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      hostNetwork: true
      serviceAccountName: agent
      terminationGracePeriodSeconds: 1
      tolerations: [{operator: Exists}]
      # Most agents install their CNI plugin in an init container.
      initContainers:
        - {name: install, image: "localhost/busybox:1", command: [ls, /]}
      containers:
        - name: agent
          image: localhost/agent:1
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          volumeMounts:
            - {name: cni, mountPath: /cni}
            - {name: boot-id, mountPath: /boot_id}
      volumes:
        - {name: cni, hostPath: {path: /run/cni/net.d, type: DirectoryOrCreate}}
        # The container's own /proc has the boot ID of the computer that runs the test.
        - {name: boot-id, hostPath: {path: /run/rig/kernel.random.boot_id}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: coredns, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: coredns}
rules:
  - {apiGroups: ["", discovery.k8s.io], resources: [services, namespaces, endpoints, endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: coredns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coredns}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: coredns}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system}
data:
  Corefile: |
    .:53 {
        errors
        ready
        kubernetes cluster.local
    }
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec:
  clusterIP: "$DNS"
  selector: {k8s-app: kube-dns}
  ports: [{port: 53, protocol: UDP}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: kube-dns}}
  template:
    metadata: {labels: {k8s-app: kube-dns}}
    spec:
      serviceAccountName: coredns
      dnsPolicy: Default
      terminationGracePeriodSeconds: 1
      tolerations: [{operator: Exists}]
      containers:
        - name: coredns
          image: localhost/coredns:1
          args: [-conf, /etc/coredns/Corefile]
          readinessProbe:
            httpGet: {port: 8181, path: /ready}
            periodSeconds: 1
          volumeMounts: [{name: config, mountPath: /etc/coredns}]
      volumes: [{name: config, configMap: {name: coredns}}]
---
# The test stands in for the external attacher.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: folders.holdfast.io}
spec: {attachRequired: true}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: folders, namespace: kube-system}
spec:
  selector: {matchLabels: {app: folders}}
  template:
    metadata: {labels: {app: folders}}
    spec:
      terminationGracePeriodSeconds: 1
      tolerations: [{operator: Exists}]
      containers:
        - name: driver
          image: localhost/driver:1
          args: [-name=folders.holdfast.io, -node=$(NODE)]
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          securityContext: {privileged: true}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: volumes, mountPath: /volumes}
            - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
        - name: registrar
          image: localhost/csi-node-driver-registrar:1
          args: [--csi-address=/csi/csi.sock, --kubelet-registration-path=/var/lib/kubelet/plugins/folders/csi.sock]
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registry, mountPath: /registration}
      volumes:
        - {name: socket, hostPath: {path: /var/lib/kubelet/plugins/folders, type: DirectoryOrCreate}}
        - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry}}
        - {name: volumes, hostPath: {path: /var/lib/folders}}
        - {name: pods, hostPath: {path: /var/lib/kubelet/pods}}
