apiVersion: v1
kind: Service
metadata:
  name: {{ include "alcove.name" . }}
  labels: {{- include "alcove.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "alcove.selector" . | nindent 4 }}
    app.kubernetes.io/component: {{ if .Values.api.replicas }}api{{ else }}node{{ end }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
