# shellcheck shell=bash
# What the scripts share. Sourcing this sets ROOT to the checkout.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

say() { printf '%s\n' "$*" >&2; }

die() {
    say "error: $*"
    exit 1
}

need_root() {
    [ "$(id -u)" = 0 ] || die "this mounts filesystems and makes cgroups: run it with sudo"
}

# Suites set themselves up side by side, and apt waits for only some of its locks.
apt_in_turn() { flock --close "$ROOT/scripts" apt-get "$@"; }

# Installs those of the named Debian packages that are missing.
need_packages() {
    if ! command -v dpkg-query >/dev/null; then
        say "This is not Debian, so install the equivalents of these yourself: $*"
        return
    fi
    local package missing=()
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || die "packages are missing: sudo apt-get install ${missing[*]}"

    say "Installing ${missing[*]}"
    # One unreachable third-party source should not stop an install that does not need it.
    apt_in_turn -qq update >&2 || true
    DEBIAN_FRONTEND=noninteractive quietly apt_in_turn -y -o DPkg::Lock::Timeout=300 \
        install --no-install-recommends "${missing[@]}"
}

# What the server runs, and what building the template "base" and the guests' kernel does.
need_server_packages() {
    need_packages btrfs-progs e2fsprogs mmdebstrap debian-archive-keyring gpg util-linux cpio kmod xz-utils zstd
    # An old Debian 12 lacks the keys that Debian 13 is signed with.
    if command -v dpkg-query >/dev/null && ! compgen -G '/usr/share/keyrings/debian-archive-trixie-*' >/dev/null; then
        apt_in_turn -qq update >&2 || true
        quietly apt_in_turn -y install debian-archive-keyring
    fi
}

# unpack_packages DIRECTORY PACKAGE... For servers, which an install would start as services.
unpack_packages() {
    local directory=$1 package
    shift
    [ ! -d "$directory" ] || return 0
    say "Fetching $*"
    rm -rf "$directory.new"
    mkdir -p "$directory.new"
    apt_in_turn -qq update >&2 || true
    (cd "$directory.new" && quietly apt_in_turn download "$@")
    for package in "$directory.new"/*.deb; do
        dpkg -x "$package" "$directory.new"
        rm "$package"
    done
    mv "$directory.new" "$directory"
}

need_registry() {
    unpack_packages "$ROOT/build/registry" docker-registry
    PATH=$PATH:$ROOT/build/registry/usr/bin
}

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) || {
        say "$output"
        die "failed: $*"
    }
}

# Under sudo, what the scripts make in the checkout should stay its owner's to remove.
give_back() {
    [ "$(id -u)" != 0 ] || [ ! -d "$1" ] || chown -hR --reference="$ROOT" "$1"
}

give_back_build_dir() { give_back "$ROOT/build"; }

need_build_packages() {
    need_packages build-essential cmake ninja-build pkgconf libarchive-dev libc-ares-dev libcurl4-openssl-dev \
        libh2o-dev libjansson-dev libmnl-dev libnftnl-dev libseccomp-dev libsqlite3-dev libssl-dev libuv1-dev \
        libwslay-dev libxxhash-dev libyaml-dev libzstd-dev node-llhttp zlib1g-dev \
        libjs-xterm node-xterm
}

# build_into DIRECTORY [CMAKE_OPTION...]
build_into() {
    local directory=$1
    shift
    need_build_packages
    [ -e "$directory/alcove" ] || say "Building ${directory#"$ROOT"/}/alcove"
    quietly cmake -S "$ROOT" -B "$directory" -G Ninja -DALCOVE_WERROR="${ALCOVE_WERROR:-OFF}" "$@"
    quietly cmake --build "$directory"
    give_back "$directory"
}

# Builds the template and fetches CRIU, with their progress in sight. No test would wait for that.
fill_cache() { "${ALCOVE:-$ROOT/build/alcove}" run --config <(echo 'runtime: container') -- true; }

# make_venv DIRECTORY [PACKAGE...], with the newest releases of those and of what tests/requirements.txt names.
make_venv() {
    need_packages python3-venv ca-certificates
    [ -x "$1/bin/pip" ] || quietly /usr/bin/python3 -m venv "$1"
    quietly "$1/bin/pip" install --upgrade -r "$ROOT/tests/requirements.txt" "${@:2}"
    export PYTHONDONTWRITEBYTECODE=1
}

need_python() { make_venv "$ROOT/build/venv"; }
