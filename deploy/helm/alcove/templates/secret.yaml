{{- if .Values.existingSecret }}
{{- if values .Values.secrets | compact }}{{ fail "give secrets or an existingSecret, not both" }}{{ end }}
{{- else }}
{{- range list "databaseUrl" "s3AccessKeyId" "s3SecretAccessKey" }}
{{- if not (get $.Values.secrets .) }}{{ fail (print "give secrets." . ", or an existingSecret") }}{{ end }}
{{- end }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace (include "alcove.name" .) | dig "data" "clusterKey" "" }}
{{- $key := .Values.secrets.clusterKey | default (b64dec $stored) | default (randBytes 32 | sha256sum) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "alcove.name" . }}
  labels: {{- include "alcove.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep # The database outlives the release, and is of no use without the cluster's key.
data:
  clusterKey: {{ b64enc $key | quote }}
  {{- range $name, $value := omit .Values.secrets "clusterKey" }}
  {{ $name }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
