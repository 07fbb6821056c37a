# alcove's settings. Check a change with "alcove config check", and apply it with "systemctl restart alcove", which
# keeps running sandboxes. /usr/share/doc/alcove/configuration.md lists every key.

log_format: json

# To serve other machines:
# public_url: https://sandbox.example.com

# On a host without KVM that also takes this line, which accepts that sandboxes share the host's kernel:
# runtime: container
