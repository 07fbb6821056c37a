apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "alcove.name" . }}-node
  labels: {{- include "alcove.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "alcove.selector" . | nindent 6 }}
      app.kubernetes.io/component: node
  # One at a time, so that the others can take its sandboxes. No surge: two pods cannot share a data directory.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  minReadySeconds: 10
  template: {{- include "alcove.pod" (list . "node") | nindent 4 }}
