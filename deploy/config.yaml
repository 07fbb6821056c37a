# alcove's settings. /usr/share/doc/alcove/configuration.md lists every key.
# "alcove config reload" applies a change, and names the keys that need "systemctl restart alcove". Sandboxes run on.

log_format: json

# To serve other machines:
# public_url: https://sandbox.example.com

# On a host without KVM that also takes this line, which accepts that sandboxes share the host's kernel:
# runtime: container
