# shellcheck shell=bash
# The Caddy and the nginx that the tests run. Source lib.sh first.

# Puts both on the PATH.
need_proxies() {
    local directory=$ROOT/build/proxies
    unpack_packages "$directory" caddy nginx
    PATH=$PATH:$directory/usr/bin:$directory/usr/sbin
}
