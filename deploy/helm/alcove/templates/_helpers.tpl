{{- define "alcove.name" -}}
{{ .Release.Name }}{{ if not (contains "alcove" .Release.Name) }}-alcove{{ end }}
{{- end }}

{{- define "alcove.secret" -}}
{{ .Values.existingSecret | default (include "alcove.name" .) }}
{{- end }}

{{- define "alcove.selector" -}}
app.kubernetes.io/name: alcove
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "alcove.labels" -}}
{{ include "alcove.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- /* alcove's settings, less the secrets. Takes (list $ ROLE). */}}
{{- define "alcove.config" -}}
{{- $values := (first .).Values }}
{{- range list "listen" "public_url" "behind_proxy" "tls" "data_dir" "cache_dir" "runtime" "storage.s3"
  "storage.directory" "cluster.database" "cluster.key_file" "cluster.role" "cluster.name" "cluster.listen"
  "cluster.advertise" }}
{{- $path := splitList "." . }}
{{- $section := contains "." . | ternary (get $values.config (first $path)) $values.config }}
{{- if hasKey ($section | default dict) (last $path) }}
{{- fail (print "config." . " cannot be set: it follows from the chart's other values") }}
{{- end }}
{{- end }}
{{- $own := dict
  "listen" "0.0.0.0:4780"
  "public_url" $values.publicUrl
  "behind_proxy" true
  "data_dir" "/var/lib/alcove"
  "cache_dir" "/var/cache/alcove"
  "runtime" $values.runtime
  "log_format" "json"
  "host" (dict "on_stop" "suspend")
  "storage" (dict "s3" $values.s3)
  "cluster" (dict "role" (last .) "listen" "0.0.0.0:4781" "key_file" "/run/secrets/alcove/clusterKey") }}
{{- mergeOverwrite $own (deepCopy $values.config) | toYaml }}
{{- end }}
