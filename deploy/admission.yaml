# Generated from deploy/helm by `make manifests`. Do not edit.
---
# GKE admits critical pods only to a namespace that has a quota for them. This one sets no limit.
apiVersion: v1
kind: ResourceQuota
metadata: {name: nodeconfig-critical-pods, namespace: "nodeconfig-system" }
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
---
# OpenShift admits a pod only under a SecurityContextConstraints that its account may use. Elsewhere this grants nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeconfig-scc-nonroot-v2, namespace: "nodeconfig-system" }
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [nonroot-v2], verbs: [use]}
---
# OpenShift admits a pod only under a SecurityContextConstraints that its account may use. Elsewhere this grants nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeconfig-scc-privileged, namespace: "nodeconfig-system" }
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeconfig-scc-nonroot-v2, namespace: "nodeconfig-system" }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeconfig-scc-nonroot-v2 }
subjects:
  - {kind: ServiceAccount, name: nodeconfig-controller, namespace: "nodeconfig-system" }
  - {kind: ServiceAccount, name: nodeconfig-check, namespace: "nodeconfig-system" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeconfig-scc-privileged, namespace: "nodeconfig-system" }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeconfig-scc-privileged }
subjects:
  - {kind: ServiceAccount, name: nodeconfig-agent, namespace: "nodeconfig-system" }
