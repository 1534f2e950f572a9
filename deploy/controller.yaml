# Generated from deploy/helm by `make manifests`. Do not edit.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: nodeconfig-controller, namespace: "nodeconfig-system" }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: nodeconfig-controller}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeconfig-controller, namespace: "nodeconfig-system" }
---
# For the pods that prove nodes. It has no permission.
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeconfig-check, namespace: "nodeconfig-system" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeconfig-controller}
rules:
  - {apiGroups: [nodeconfig.dev], resources: [nodeconfigs], verbs: [get, list, watch, patch]}
  - {apiGroups: [nodeconfig.dev], resources: [nodeconfigs/status], verbs: [update]}
  - {apiGroups: [nodeconfig.dev], resources: [nodeconfigstates], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeconfig-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeconfig-controller}
subjects:
  - {kind: ServiceAccount, name: nodeconfig-controller, namespace: "nodeconfig-system" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeconfig-controller, namespace: "nodeconfig-system" }
rules:
  # The agents' pods, to notice one that has died, and the pods that prove nodes.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, delete]}
  # What declared files come from, and where their content is kept for the agents.
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [nodeconfig-files-0, nodeconfig-files-1, nodeconfig-files-2, nodeconfig-files-3, nodeconfig-files-4, nodeconfig-files-5, nodeconfig-files-6, nodeconfig-files-7, nodeconfig-files-8, nodeconfig-files-9, nodeconfig-files-a, nodeconfig-files-b, nodeconfig-files-c, nodeconfig-files-d, nodeconfig-files-e, nodeconfig-files-f]
    verbs: [update, delete]
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [create, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodeconfig-controller], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeconfig-controller, namespace: "nodeconfig-system" }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeconfig-controller}
subjects:
  - {kind: ServiceAccount, name: nodeconfig-controller, namespace: "nodeconfig-system" }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nodeconfig-controller, namespace: "nodeconfig-system" }
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: nodeconfig-controller}
  template:
    metadata:
      labels: {"app.kubernetes.io/name":"nodeconfig-controller"}
    spec:
      serviceAccountName: nodeconfig-controller
      priorityClassName: system-cluster-critical
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node-role.kubernetes.io/controlplane, operator: Exists}
        - {key: node-role.kubernetes.io/master, operator: Exists}
        - {key: node-role.kubernetes.io/etcd, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: nodeconfig.dev/unverified, operator: Exists}
      # Root on a node that runs it can change every node, and root on the control plane can already.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/controlplane, operator: Exists}
      # Gently, so that the standby shares a lone control-plane node before it goes to a worker.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 5
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: nodeconfig-controller}
      containers:
        - name: controller
          image: "nodeconfig"
          args: [controller, --port=8080, --lease-namespace=$(NAMESPACE)]
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: NODECONFIG_LOG, value: info }
            - {name: NODECONFIG_LOG_FORMAT, value: text }
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          resources: {"requests":{"cpu":"10m","memory":"64Mi"}}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
