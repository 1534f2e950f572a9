{{- /* A template, since Helm never upgrades what is in a chart's crds folder. */}}
{{- if .Values.crds }}
{{ .Files.Get "files/crds.yaml" | replace "\nmetadata:\n" "\nmetadata:\n  annotations: {helm.sh/resource-policy: keep}\n" }}
{{- end }}
