# shellcheck shell=bash
# The Caddy, the nginx and the HAProxy that the tests run. Source lib.sh first.

# Puts both on the PATH.
need_proxies() {
    local directory=$ROOT/build/proxies
    unpack_packages "$directory" caddy nginx
    PATH=$PATH:$directory/usr/bin:$directory/usr/sbin
}

# The load balancer of tests/cluster, which finds it under build/.
need_haproxy() {
    need_packages liblua5.3-0 libopentracing-c-wrapper0 libpcre2-8-0
    unpack_packages "$ROOT/build/haproxy" haproxy
}
