{{- if .Values.podMonitor.enabled }}
{{- $secret := required "podMonitor.keySecret must name a Secret with a key for metrics" .Values.podMonitor.keySecret }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "alcove.name" . }}
  labels:
    {{- include "alcove.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "alcove.selector" . | nindent 6 }}
  podTargetLabels: [app.kubernetes.io/component]
  podMetricsEndpoints:
    - port: http
      path: /admin/metrics
      interval: {{ .Values.podMonitor.interval }}
      authorization:
        credentials: {name: {{ quote $secret }}, key: key}
{{- end }}
