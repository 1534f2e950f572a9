# Generated from deploy/helm by `make manifests`. Do not edit.
---
# For agents that `nodeconfig agent install` runs with their kubelet's own credentials.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeconfig-agent-on-hosts}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeconfig-agent}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeconfig-agent-files-on-hosts, namespace: "nodeconfig-system" }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeconfig-agent-files}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
