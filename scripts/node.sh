# shellcheck shell=bash
# Node for the JavaScript suite, and the suite itself. Source lib.sh first.

NODE_MINIMUM=22.19 # What E2B's SDK asks for.
JS_SUITE=$ROOT/compat-tests/js

node_will_do() {
    local version
    version=$(node --version 2>/dev/null) && npm --version >/dev/null 2>&1 &&
        printf '%s\n' "$NODE_MINIMUM" "${version#v}" | sort --version-sort --check=quiet
}

# Puts the directory first on PATH, if it holds a Node that will do.
use_node_in() {
    [ -x "$1/node" ] && PATH=$1:$PATH node_will_do && export PATH=$1:$PATH
}

fetch_conda_node() {
    say "Fetching Node from conda-forge into ${1#"$ROOT"/}"
    rm -rf "$1"
    # Copies, since build/ changes owner, and with hard links micromamba's cache would too.
    (quietly micromamba create --yes --always-copy --prefix "$1" --override-channels --channel conda-forge \
        "nodejs>=$NODE_MINIMUM")
}

# Debian's node needs its own suite's C library, and loads built-in modules from /usr/share/nodejs by absolute path.
# So a launcher lays the unpacked /usr over the host's, in a mount namespace that only that program sees.
write_node_launcher() {
    cat >"$1" <<'END'
#!/bin/sh
exec unshare --mount sh -ec '
    (cd "${0%/*}/../root" && mount -t overlay -o ro,lowerdir=usr:/usr node /usr)
    PATH=/usr/bin:$PATH exec "${0##*/}" "$@"' "$0" "$@"
END
    chmod +x "$1"
}

fetch_debian_node() {
    local directory=$1
    command -v apt-get >/dev/null || die "install Node $NODE_MINIMUM or later, with npm"
    say "Fetching Node from a newer Debian into ${directory#"$ROOT"/}"
    need_packages ca-certificates debian-archive-keyring mount util-linux
    rm -rf "$directory"
    quietly "$ROOT/scripts/unpack-debian" "$directory/root" testing nodejs npm # Debian 13 has only Node 20.

    mkdir "$directory/bin"
    write_node_launcher "$directory/bin/node"
    write_node_launcher "$directory/bin/npm"
}

# Puts a Node that is new enough on PATH, with npm. One that it has to fetch stays under build/.
need_node() {
    local lock
    exec {lock}<"$ROOT/scripts/node.sh"
    flock "$lock" # The linters and the tests may both be about to fetch it.
    find_or_fetch_node
    exec {lock}<&-
}

find_or_fetch_node() {
    local conda=$ROOT/build/node-conda debian=$ROOT/build/node-debian
    if node_will_do || use_node_in "$conda/bin" || use_node_in "$debian/bin"; then
        return
    fi
    if command -v micromamba >/dev/null && fetch_conda_node "$conda" && use_node_in "$conda/bin"; then
        return
    fi
    fetch_debian_node "$debian"
    use_node_in "$debian/bin" || die "Debian's Node does not run here: install Node $NODE_MINIMUM or later yourself"
}

# js_install [PACKAGE...]. Naming the release makes npm look for a newer one, even if it has one installed.
js_install() {
    quietly flock --close "$JS_SUITE" \
        npm --prefix "$JS_SUITE" install --no-save --no-package-lock --no-audit --no-fund --ignore-scripts \
        e2b@latest @e2b/cli@latest "$@"
    [ "$(id -u)" != 0 ] || chown -hR --reference="$ROOT" "$JS_SUITE/node_modules"
}

# js_test NAME_PART REPORT
js_test() {
    local only=()
    # shellcheck disable=SC2001 # Bash's own substitution can reuse a match only from 5.2 on.
    [ -z "$1" ] || only=(--test-name-pattern="$(sed 's/[^[:alnum:] _-]/\\&/g' <<<"$1")")
    "$ROOT/build/alcove" run -- node --test --test-timeout=120000 "${only[@]}" \
        --test-reporter=spec --test-reporter-destination=stdout \
        --test-reporter="$JS_SUITE/junit.mjs" --test-reporter-destination="$2" "$JS_SUITE"/*.test.mjs
}
