apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "alcove.name" . }}
  labels: {{- include "alcove.labels" . | nindent 4 }}
data:
  {{- range list "api" "node" }}
  {{ . }}.yaml: | {{- include "alcove.config" (list $ .) | nindent 4 }}
  {{- end }}
