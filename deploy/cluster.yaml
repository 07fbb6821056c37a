# A node of a cluster under systemd: what the Helm chart sets up, without Kubernetes. cluster.md explains the keys.
# With the package installed, fill this in, and on every host:
#
#     sudo install -m600 cluster.yaml /etc/alcove/config.yaml
#     sudo install -m600 cluster.key /etc/alcove     # the same file for all, from: openssl rand -hex 32
#     sudo systemctl restart alcove
#
# Lead the public URL and every name below it to port 4780 of the hosts whose /ready answers 200. They reach each other
# on port 4781.

listen: 0.0.0.0:4780
public_url: https://sandbox.example.com # The load balancer's, which ends TLS.
behind_proxy: true
log_format: json

# Sandboxes share their host's kernel. With KVM, write firecracker.
runtime: container

cluster:
  database: postgresql://alcove:PASSWORD@db.example.com/alcove?sslmode=verify-full
  key_file: cluster.key
  role: node # Or api, on a host that is to run no sandboxes.

storage:
  s3:
    endpoint: https://s3.example.com
    bucket: sandboxes
    access_key_id: KEY_ID
    secret_access_key: SECRET

host:
  # A stop or a restart moves the sandboxes to other nodes. With "keep" they run on through a restart, but a stop that
  # outlasts the lease sets them back to their last stored snapshot.
  on_stop: suspend
