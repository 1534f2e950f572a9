{{- if .Values.windows.image }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nodeconfig-agent-windows, namespace: {{ .Release.Namespace | quote }} }
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nodeconfig-agent-windows}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      {{- include "nodeconfig.podMetadata" (list "nodeconfig-agent-windows" .Values.windows) | nindent 6 }}
    spec:
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      serviceAccountName: nodeconfig-agent
      priorityClassName: system-node-critical
      hostNetwork: true
      securityContext:
        windowsOptions: {hostProcess: true, runAsUserName: 'NT AUTHORITY\SYSTEM'}
      # A change that is under way is finished first.
      terminationGracePeriodSeconds: 300
      nodeSelector: {{ merge (dict "kubernetes.io/os" "windows") .Values.windows.nodeSelector | toJson }}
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
          image: {{ .Values.windows.image | quote }}
          {{- with .Values.imagePullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          command: ['%CONTAINER_SANDBOX_MOUNT_POINT%\nodeconfig.exe', agent{{ if .Values.observeOnly }}, --observe-only{{ end }}]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- include "nodeconfig.ownPod" . | nindent 12 }}
            {{- include "nodeconfig.log" . | nindent 12 }}
          resources: {{ toJson .Values.windows.resources }}
{{- end }}
