# shellcheck shell=bash
# The Caddy and the nginx that the tests run. Source lib.sh first.

# Puts both on the PATH. They are only unpacked, since installing them would start them as services.
need_proxies() {
    local directory=$ROOT/build/proxies
    if [ ! -x "$directory/usr/sbin/nginx" ]; then
        say "Fetching Caddy and nginx"
        mkdir -p "$directory"
        apt-get -qq update >&2 || true
        (cd "$directory" && quietly apt-get download caddy nginx)
        for package in "$directory"/*.deb; do dpkg -x "$package" "$directory"; done
    fi
    PATH=$PATH:$directory/usr/bin:$directory/usr/sbin
}
