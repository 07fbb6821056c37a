{{- /* The pod of either role. Takes (list $ ROLE). */}}
{{- define "alcove.pod" -}}
{{- $role := last . }}
{{- $isNode := eq $role "node" }}
{{- with first . }}
{{- $own := get .Values $role }}
{{- $image := print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) -}}
metadata:
  labels:
    {{- include "alcove.labels" . | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
  annotations:
    checksum/config: {{ include "alcove.config" (list . $role) | sha256sum | quote }}
    {{- /* Of the values, since each rendering of the Secret may generate another key. */}}
    checksum/secrets: {{ toJson .Values.secrets | sha256sum | quote }}
    {{- with $own.podAnnotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false # They would be variables that begin with ALCOVE_.
  terminationGracePeriodSeconds: {{ int $own.terminationGracePeriodSeconds }}
  nodeSelector: {{ merge (dict) $own.nodeSelector (dict "kubernetes.io/os" "linux") | toJson }}
  tolerations: {{ toJson $own.tolerations }}
  {{- with $own.priorityClassName }}
  priorityClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- if not $isNode }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    runAsGroup: 65534
    fsGroup: 65534
    seccompProfile: {type: RuntimeDefault}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "alcove.selector" . | nindent 10 }}
          app.kubernetes.io/component: api
  {{- end }}
  initContainers:
    # alcove takes S3's credentials only from its settings, so they are added there, in memory.
    - name: settings
      image: {{ quote $image }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command:
        - sh
        - -ec
        - |
          umask 077
          id=$(cat /run/secrets/alcove/s3AccessKeyId)
          secret=$(cat /run/secrets/alcove/s3SecretAccessKey)
          {
            cat /run/chart/{{ $role }}.yaml
            printf '\nstorage.s3.%s: |-\n  %s\n' access_key_id "$id" secret_access_key "$secret"
          } >/etc/alcove/config.yaml
          {{- if $isNode }}
          chmod 700 /var/lib/alcove # The kubelet makes it readable by every user of the host.
          {{- end }}
      securityContext: &rights
        {{- if $isNode }}
        privileged: true # A node attaches loop devices, mounts filesystems, and makes namespaces and cgroups.
        {{- else }}
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        {{- end }}
      resources: {{ toJson $own.resources }}
      volumeMounts:
        - {name: chart, mountPath: /run/chart}
        - {name: secret, mountPath: /run/secrets/alcove}
        - {name: settings, mountPath: /etc/alcove}
        - {name: data, mountPath: /var/lib/alcove}
  containers:
    # No command: the image's entry point, tini, must be pid 1 to reap restored guests. And no hostPID: guests must end
    # with the process that fences them.
    - name: alcove
      image: {{ quote $image }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args: [serve, --config, /etc/alcove/config.yaml]
      env:
        - name: ALCOVE_NODE_NAME
          valueFrom: {fieldRef: {fieldPath: {{ $isNode | ternary "spec.nodeName" "metadata.name" }}}}
        - name: ALCOVE_ADVERTISE
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        - name: ALCOVE_DATABASE_URL
          valueFrom: {secretKeyRef: {name: {{ include "alcove.secret" . | quote }}, key: databaseUrl}}
        - name: ALCOVE_API_KEY
          valueFrom: {secretKeyRef: {name: {{ include "alcove.secret" . | quote }}, key: apiKey, optional: true}}
        {{- with .Values.env }}{{ toYaml . | nindent 8 }}{{ end }}
      ports:
        - {name: http, containerPort: 4780}
        - {name: peer, containerPort: 4781}
      startupProbe: # The cluster's first start builds the template "base", and every pod waits for that.
        httpGet: {path: /health, port: http}
        periodSeconds: 2
        failureThreshold: 900
      readinessProbe:
        httpGet: {path: /ready, port: http}
        periodSeconds: 5
        timeoutSeconds: 3
        failureThreshold: 2
      livenessProbe: # Patient, since a busy node is better than a restarted one.
        httpGet: {path: /health, port: http}
        periodSeconds: 10
        timeoutSeconds: 10
        failureThreshold: 6
      {{- if or (not $isNode) (not .Values.api.replicas) }}
      lifecycle: # Requests still come until the proxies have heard that the pod is going.
        preStop: {exec: {command: [sleep, "5"]}}
      {{- end }}
      securityContext: *rights
      resources: {{ toJson $own.resources }}
      volumeMounts:
        - {name: settings, mountPath: /etc/alcove, readOnly: true}
        - {name: secret, mountPath: /run/secrets/alcove}
        - {name: data, mountPath: /var/lib/alcove}
        - {name: cache, mountPath: /var/cache/alcove}
        {{- with .Values.volumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
  volumes:
    - name: chart
      configMap: {name: {{ include "alcove.name" . }}}
    - name: secret
      secret: {secretName: {{ include "alcove.secret" . | quote }}, defaultMode: 256} # 0400
    - name: settings
      emptyDir: {medium: Memory}
    {{- range $name, $path := dict "data" $own.dataPath "cache" $own.cachePath }}
    - name: {{ $name }}
      {{- if $isNode }}
      hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}
      {{- else }}
      emptyDir: {}
      {{- end }}
    {{- end }}
    {{- with .Values.volumes }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
{{- end }}
