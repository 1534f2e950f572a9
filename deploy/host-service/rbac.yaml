# Generated from deploy/helm by `make manifests`. Do not edit.
---
# For agents that `nodeconfig agent install` runs with their kubelet's own credentials.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeconfig-agent-on-hosts}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeconfig-agent}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
