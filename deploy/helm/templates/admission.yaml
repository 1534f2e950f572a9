{{- /* OpenShift relabels the namespace once it sees the Role below, and host services need no privileged pod. */}}
{{- $level := dig "metadata" "labels" "pod-security.kubernetes.io/enforce" "privileged" (lookup "v1" "Namespace" "" .Release.Namespace) }}
{{- if not (or (eq $level "privileged") .Values.hostServices (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
{{- fail (printf "namespace %s enforces the Pod Security level %s, which refuses the agent's privileged pod; run: %s" .Release.Namespace $level (include "nodeconfig.label" .)) }}
{{- end }}
# GKE admits critical pods only to a namespace that has a quota for them. This one sets no limit.
apiVersion: v1
kind: ResourceQuota
metadata: {name: nodeconfig-critical-pods, namespace: {{ .Release.Namespace | quote }} }
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- range $constraint, $accounts := dict "privileged" (list "agent") "nonroot-v2" (list "controller" "check") }}
---
# OpenShift admits a pod only under a SecurityContextConstraints that its account may use. Elsewhere this grants nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeconfig-scc-{{ $constraint }}, namespace: {{ $.Release.Namespace | quote }} }
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ $constraint }}], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeconfig-scc-{{ $constraint }}, namespace: {{ $.Release.Namespace | quote }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeconfig-scc-{{ $constraint }} }
subjects:
  {{- range $accounts }}
  - {kind: ServiceAccount, name: nodeconfig-{{ . }}, namespace: {{ $.Release.Namespace | quote }} }
  {{- end }}
{{- end }}
