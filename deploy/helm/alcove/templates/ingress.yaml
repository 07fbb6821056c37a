{{- if .Values.ingress.enabled }}
{{- $host := (urlParse .Values.publicUrl).hostname | lower }}
{{- if regexMatch "^[0-9.]+$|:" $host }}{{ fail "an Ingress needs a publicUrl with a name, not an address" }}{{ end }}
{{- $hosts := list $host (print "*." $host) }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "alcove.name" . }}
  labels: {{- include "alcove.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.ingress.annotations | nindent 4 }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if hasPrefix "https:" .Values.publicUrl }}
  tls:
    - hosts: {{ toJson $hosts }}
      {{- with .Values.ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  {{- else if .Values.ingress.tlsSecret }}
  {{- fail "ingress.tlsSecret needs a publicUrl that begins with https://" }}
  {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ include "alcove.name" $ }}, port: {name: http}}}
    {{- end }}
{{- end }}
