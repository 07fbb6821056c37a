{{- if .Values.api.replicas }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "alcove.name" . }}-api
  labels: {{- include "alcove.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.api.replicas }}
  selector:
    matchLabels:
      {{- include "alcove.selector" . | nindent 6 }}
      app.kubernetes.io/component: api
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  progressDeadlineSeconds: 1800 # As long as the startup probe waits.
  template: {{- include "alcove.pod" (list . "api") | nindent 4 }}
---
# The nodes have none: a drain does not evict a DaemonSet's pods, and its updates heed no budget.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "alcove.name" . }}-api
  labels: {{- include "alcove.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.api.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "alcove.selector" . | nindent 6 }}
      app.kubernetes.io/component: api
{{- end }}
