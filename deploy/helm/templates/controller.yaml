apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeconfig-controller, namespace: {{ .Release.Namespace | quote }} }
---
# For the pods that prove nodes. It has no permission.
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeconfig-check, namespace: {{ .Release.Namespace | quote }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeconfig-controller}
rules:
  - {apiGroups: [nodeconfig.dev], resources: [nodeconfigs], verbs: [get, list, watch, patch]}
  - {apiGroups: [nodeconfig.dev], resources: [nodeconfigs/status], verbs: [update]}
  - {apiGroups: [nodeconfig.dev], resources: [nodeconfigstates], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  {{- if not .Values.observeOnly }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeconfig-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeconfig-controller}
subjects:
  - {kind: ServiceAccount, name: nodeconfig-controller, namespace: {{ .Release.Namespace | quote }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeconfig-controller, namespace: {{ .Release.Namespace | quote }} }
rules:
  # The agents' pods, to notice one that has died, and the pods that prove nodes.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch{{ if not .Values.observeOnly }}, create, delete{{ end }}]}
  # What declared files come from, and where their content is kept for the agents.
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [list, watch]}
  {{- if not .Values.observeOnly }}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "nodeconfig.fileStores" . }}]
    verbs: [update, delete]
  {{- end }}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [create, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodeconfig-controller], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeconfig-controller, namespace: {{ .Release.Namespace | quote }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeconfig-controller}
subjects:
  - {kind: ServiceAccount, name: nodeconfig-controller, namespace: {{ .Release.Namespace | quote }} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: nodeconfig-controller, namespace: {{ .Release.Namespace | quote }} }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: nodeconfig-controller}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nodeconfig-controller, namespace: {{ .Release.Namespace | quote }} }
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: nodeconfig-controller}
  template:
    metadata:
      {{- include "nodeconfig.podMetadata" (list "nodeconfig-controller" .Values.controller) | nindent 6 }}
    spec:
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      serviceAccountName: nodeconfig-controller
      priorityClassName: system-cluster-critical
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.controller.nodeSelector | toJson }}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node-role.kubernetes.io/controlplane, operator: Exists}
        - {key: node-role.kubernetes.io/master, operator: Exists}
        - {key: node-role.kubernetes.io/etcd, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: nodeconfig.dev/unverified, operator: Exists}
        {{- range .Values.controller.tolerations }}
        - {{ toJson . }}
        {{- end }}
      # Root on a node that runs it can change every node, and root on the control plane can already.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range list "control-plane" "controlplane" }}
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/{{ . }}, operator: Exists}
            {{- end }}
      # Gently, so that the standby shares a lone control-plane node before it goes to a worker.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 5
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: nodeconfig-controller}
      containers:
        - name: controller
          image: {{ include "nodeconfig.image" . }}
          {{- with .Values.imagePullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args: [controller, --port=8080, --lease-namespace=$(NAMESPACE)]
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            {{- include "nodeconfig.log" . | nindent 12 }}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          resources: {{ toJson .Values.controller.resources }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
