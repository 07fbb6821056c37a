# The image's settings. To change them, mount a copy of this file at /etc/alcove/config.yaml.

listen: 0.0.0.0:4780
log_format: json

# Sandboxes share the host's kernel.
runtime: container

host:
  # They cannot outlive the container, so its stop saves their memory, and its next start wakes them.
  on_stop: suspend
