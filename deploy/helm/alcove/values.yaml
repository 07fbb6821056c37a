# docs/kubernetes.md explains these. publicUrl, s3.endpoint, s3.bucket and the secrets have no defaults.

image:
  repository: alcove # Where you pushed the image that scripts/package builds.
  tag: "" # The chart's appVersion by default.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names of Secrets.

publicUrl: "" # Such as https://sandbox.example.com. Sandboxes' ports are names below it.
runtime: container # Sandboxes share their node's kernel.

s3:
  endpoint: ""
  bucket: ""
  region: us-east-1
  prefix: alcove

# Give these, or existingSecret: the name of a Secret with the same keys.
secrets:
  databaseUrl: ""
  s3AccessKeyId: ""
  s3SecretAccessKey: ""
  clusterKey: "" # openssl rand -hex 32. Generated if it is empty here, but an existingSecret must have it.
  apiKey: "" # e2b_$(openssl rand -hex 20). Optional: the first node makes one.
existingSecret: ""

# More of alcove's settings, as in docs/configuration.md.
config: {}

# Added to every pod's container, for what those settings name.
env: []
volumes: []
volumeMounts: []

api:
  replicas: 2 # With 0, the Service leads straight to the nodes.
  maxUnavailable: 1 # Its disruption budget.
  terminationGracePeriodSeconds: 60
  resources:
    requests: {cpu: 250m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

node:
  dataPath: /var/lib/alcove # On the host.
  cachePath: /var/cache/alcove
  terminationGracePeriodSeconds: 900 # For the drain. The pod ends as soon as that is done.
  resources: # No limits: a node judges room by its host's memory.
    requests: {cpu: 500m, memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

service:
  type: ClusterIP
  port: 80
  annotations: {}

ingress:
  enabled: true
  className: ""
  tlsSecret: "" # With a certificate for the host of publicUrl and for *.<host>.
  annotations: # Streams last for days, and uploads have any size. Other controllers have their own words for this.
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "2073600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "2073600"

podMonitor: # For the Prometheus Operator.
  enabled: false
  keySecret: "" # The name of a Secret whose entry "key" is an API key with the scope "metrics".
  interval: 30s
  labels: {}
