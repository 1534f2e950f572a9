# Generated from deploy/helm by `make manifests`. Do not edit.
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeconfig-agent, namespace: "nodeconfig-system" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeconfig-agent}
rules:
  - {apiGroups: [nodeconfig.dev], resources: [nodeconfigstates], verbs: [get, list, watch]}
  - {apiGroups: [nodeconfig.dev], resources: [nodeconfigstates/status], verbs: [patch]}
  # Never nodes/proxy, which allows exec on every node.
  - {apiGroups: [""], resources: [nodes/configz, nodes/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
# Apart from the rest, since a kubelet's own credentials allow this for its own node and no other. An agent reads its
# node's pods with those.
metadata: {name: nodeconfig-agent-workloads}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeconfig-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeconfig-agent}
subjects:
  - {kind: ServiceAccount, name: nodeconfig-agent, namespace: "nodeconfig-system" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeconfig-agent-workloads}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeconfig-agent-workloads}
subjects:
  - {kind: ServiceAccount, name: nodeconfig-agent, namespace: "nodeconfig-system" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeconfig-agent, namespace: kube-node-lease}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
# The content of declared files, and no other Secret.
metadata: {name: nodeconfig-agent-files, namespace: "nodeconfig-system" }
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [nodeconfig-files-0, nodeconfig-files-1, nodeconfig-files-2, nodeconfig-files-3, nodeconfig-files-4, nodeconfig-files-5, nodeconfig-files-6, nodeconfig-files-7, nodeconfig-files-8, nodeconfig-files-9, nodeconfig-files-a, nodeconfig-files-b, nodeconfig-files-c, nodeconfig-files-d, nodeconfig-files-e, nodeconfig-files-f]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeconfig-agent, namespace: kube-node-lease}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeconfig-agent}
subjects:
  - {kind: ServiceAccount, name: nodeconfig-agent, namespace: "nodeconfig-system" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeconfig-agent-files, namespace: "nodeconfig-system" }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeconfig-agent-files}
subjects:
  - {kind: ServiceAccount, name: nodeconfig-agent, namespace: "nodeconfig-system" }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nodeconfig-agent, namespace: "nodeconfig-system" }
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nodeconfig-agent}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {"app.kubernetes.io/name":"nodeconfig-agent"}
    spec:
      serviceAccountName: nodeconfig-agent
      priorityClassName: system-node-critical
      # The agent reads the kubelet's process, and its ports on the node's loopback.
      hostPID: true
      hostNetwork: true
      # Some sysctls belong to the IPC namespace of whoever reads or writes them.
      hostIPC: true
      # A change that is under way is finished first.
      terminationGracePeriodSeconds: 300
      nodeSelector: {"kubernetes.io/os":"linux"}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: nodeconfig.dev/agent, operator: NotIn, values: [host]}
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: "nodeconfig"
          args: [agent, --host-root=/host]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: NODECONFIG_LOG, value: info }
            - {name: NODECONFIG_LOG_FORMAT, value: text }
          resources: {"requests":{"cpu":"5m","memory":"16Mi"}}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: host, mountPath: /host, mountPropagation: HostToContainer }
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
