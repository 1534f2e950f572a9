{{- define "nodeconfig.image" -}}
{{ required "no image is published; push one with `make push IMAGE=NAME:TAG`, and set image=NAME:TAG" .Values.image | quote }}
{{- end }}

{{- define "nodeconfig.label" -}}
kubectl label --overwrite namespace {{ .Release.Namespace }} pod-security.kubernetes.io/enforce=privileged
{{- end }}

{{/* Takes a list of the pod's name and its part of the values. */}}
{{- define "nodeconfig.podMetadata" -}}
labels: {{ merge (dict "app.kubernetes.io/name" (first .)) (last .).podLabels | toJson }}
{{- with (last .).podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "nodeconfig.log" -}}
- {name: NODECONFIG_LOG, value: {{ .Values.log.level }} }
- {name: NODECONFIG_LOG_FORMAT, value: {{ .Values.log.format }} }
{{- end }}

{{- define "nodeconfig.ownPod" -}}
- name: POD_NAME
  valueFrom:
    fieldRef: {fieldPath: metadata.name}
- name: POD_NAMESPACE
  valueFrom:
    fieldRef: {fieldPath: metadata.namespace}
{{- end }}

{{/* The Secrets in which the controller keeps the content of declared files. */}}
{{- define "nodeconfig.fileStores" -}}
{{- range $index := until 16 }}{{ if $index }}, {{ end }}nodeconfig-files-{{ printf "%x" $index }}{{ end }}
{{- end }}
