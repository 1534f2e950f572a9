apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeconfig-agent, namespace: {{ .Release.Namespace | quote }} }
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
kind: ClusterRoleBinding
metadata: {name: nodeconfig-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeconfig-agent}
subjects:
  - {kind: ServiceAccount, name: nodeconfig-agent, namespace: {{ .Release.Namespace | quote }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
# Apart from the rest, since a kubelet's own credentials allow this for its own node and no other. An agent reads its
# node's pods with those.
metadata: {name: nodeconfig-agent-workloads}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- if .Values.agent.readAllPods }}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeconfig-agent-workloads}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeconfig-agent-workloads}
subjects:
  - {kind: ServiceAccount, name: nodeconfig-agent, namespace: {{ .Release.Namespace | quote }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeconfig-agent, namespace: kube-node-lease}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeconfig-agent, namespace: kube-node-lease}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeconfig-agent}
subjects:
  - {kind: ServiceAccount, name: nodeconfig-agent, namespace: {{ .Release.Namespace | quote }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
# The content of declared files, and no other Secret.
metadata: {name: nodeconfig-agent-files, namespace: {{ .Release.Namespace | quote }} }
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "nodeconfig.fileStores" . }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeconfig-agent-files, namespace: {{ .Release.Namespace | quote }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeconfig-agent-files}
subjects:
  - {kind: ServiceAccount, name: nodeconfig-agent, namespace: {{ .Release.Namespace | quote }} }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nodeconfig-agent, namespace: {{ .Release.Namespace | quote }} }
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nodeconfig-agent}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      {{- include "nodeconfig.podMetadata" (list "nodeconfig-agent" .Values.agent) | nindent 6 }}
    spec:
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      serviceAccountName: nodeconfig-agent
      priorityClassName: system-node-critical
      # The agent reads the kubelet's process, and its ports on the node's loopback.
      hostPID: true
      hostNetwork: true
      # Some sysctls belong to the IPC namespace of whoever reads or writes them.
      hostIPC: true
      # A change that is under way is finished first.
      terminationGracePeriodSeconds: 300
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.agent.nodeSelector | toJson }}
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
          image: {{ include "nodeconfig.image" . }}
          {{- with .Values.imagePullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args: [agent, --host-root=/host{{ if .Values.observeOnly }}, --observe-only{{ end }}]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- include "nodeconfig.ownPod" . | nindent 12 }}
            {{- include "nodeconfig.log" . | nindent 12 }}
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: host, mountPath: /host, mountPropagation: HostToContainer{{ if .Values.observeOnly }}, readOnly: true{{ end }} }
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
