apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeconfig-controller, namespace: nodeconfig-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeconfig-controller}
rules:
  - {apiGroups: [nodeconfig.dev], resources: [nodeconfigs], verbs: [get, list, watch, patch]}
  - {apiGroups: [nodeconfig.dev], resources: [nodeconfigs/status], verbs: [update]}
  - {apiGroups: [nodeconfig.dev], resources: [nodeconfigstates], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeconfig-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeconfig-controller}
subjects:
  - {kind: ServiceAccount, name: nodeconfig-controller, namespace: nodeconfig-system}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nodeconfig-controller, namespace: nodeconfig-system}
spec:
  # Two controllers could each spend the same maxUnavailable.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: nodeconfig-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodeconfig-controller}
    spec:
      serviceAccountName: nodeconfig-controller
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
      containers:
        - name: controller
          image: nodeconfig
          args: [controller]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
