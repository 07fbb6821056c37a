# shellcheck shell=bash
# What the scripts share. Sourcing this sets ROOT to the checkout.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
SYSROOT=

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
SERVER_PACKAGES=(btrfs-progs ca-certificates cpio debian-archive-keyring e2fsprogs gpg kmod mmdebstrap util-linux
    xz-utils zstd)
# What the program is made from, by Debian 12's names.
LIBRARY_PACKAGES=(libarchive-dev libc-ares-dev libcurl4-openssl-dev libh2o-dev libjansson-dev libmnl-dev libnftnl-dev
    libpq-dev libseccomp-dev libsqlite3-dev libssl-dev libuv1-dev libwslay-dev libxxhash-dev libyaml-dev libzstd-dev
    node-llhttp libjs-xterm node-xterm zlib1g-dev)

is_debian_12() { grep -qsx VERSION_CODENAME=bookworm /etc/os-release; }

have_debian_13_keys() { compgen -G '/usr/share/keyrings/debian-archive-trixie-*' >/dev/null; }

# An old Debian 12 lacks the keys that Debian 13 is signed with, and has them in an update. Ubuntu has none, so there
# each release of Debian vouches for the keys of the next, from the first that the host can verify.
need_debian_keys() {
    if ! command -v dpkg-query >/dev/null || have_debian_13_keys; then return; fi
    apt_in_turn -qq update >&2 || true
    quietly apt_in_turn -y install debian-archive-keyring
    local suite root
    for suite in bullseye bookworm trixie; do
        ! have_debian_13_keys || return 0
        say "Fetching Debian's keys from $suite"
        root=$(mktemp -d)
        # shellcheck disable=SC2016 # The hook's shell expands this.
        if (cd "$root" && mmdebstrap --quiet --variant=extract --include=debian-archive-keyring \
            --extract-hook='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -qq download debian-archive-keyring' \
            "$suite" tree >&2); then
            quietly dpkg --path-exclude='/etc/apt/*' --install "$root"/*.deb # The host's apt need not trust them.
        fi
        rm -rf --one-file-system "$root"
    done
    have_debian_13_keys || die "cannot verify Debian's archive: install Debian's own debian-archive-keyring"
}

need_server_packages() {
    need_packages "${SERVER_PACKAGES[@]}"
    need_debian_keys
}

# debian_sources SUITE: apt's lines for the host's own Debian mirrors. Given none, mmdebstrap takes Debian's.
debian_sources() {
    local entry mirror
    for entry in "Debian:$1" "Debian-Security:$1-security"; do
        # shellcheck disable=SC2016 # apt expands this.
        mirror=$(apt-get indextargets --format '$(REPO_URI)' "Label: ${entry%:*}" 'Identifier: Packages' | sed -n 1p)
        [ -n "$mirror" ] || return 0
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror ${entry#*:} main"
    done
}

# need_sysroot ARCHITECTURE: unpacks Debian 12's libraries into $SYSROOT, with apt's checks, and installs none.
need_sysroot() {
    SYSROOT=$ROOT/build/debian12-$1
    local wanted link sources
    wanted=$(IFS=, && echo "libc6-dev,${LIBRARY_PACKAGES[*]}")
    [ "$(cat "$SYSROOT/.packages" 2>/dev/null)" != "$wanted" ] || return 0
    [ "$(id -u)" = 0 ] || die "Debian 12's libraries are not in ${SYSROOT#"$ROOT"/} yet: run this once with sudo"
    need_packages mmdebstrap debian-archive-keyring gpg
    need_debian_keys

    say "Fetching Debian 12's libraries into ${SYSROOT#"$ROOT"/}"
    rm -rf --one-file-system "$SYSROOT"
    mkdir -p "$SYSROOT"
    mapfile -t sources < <(debian_sources bookworm)
    quietly mmdebstrap --variant=extract --architectures="$1" --include="$wanted" bookworm "$SYSROOT" "${sources[@]}"
    rm -rf --one-file-system "${SYSROOT:?}/dev"
    find "$SYSROOT" -type f -perm /6000 -delete
    find "$SYSROOT" -type l -lname '/*' | while read -r link; do
        ln -sfnr "$SYSROOT$(readlink "$link")" "$link"
    done
    echo "$wanted" >"$SYSROOT/.packages"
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

# Other releases lack libh2o, or have other versions of the rest. They build against Debian 12's, and run on those.
need_build_packages() {
    need_packages build-essential cmake ninja-build pkgconf
    if is_debian_12 || ! command -v dpkg-query >/dev/null; then
        need_packages "${LIBRARY_PACKAGES[@]}"
    elif [ -z "$SYSROOT" ]; then
        need_sysroot "$(dpkg --print-architecture)"
    fi
}

# build_into DIRECTORY [CMAKE_OPTION...]
build_into() {
    local directory=$1
    shift
    need_build_packages
    [ -e "$directory/alcove" ] || say "Building ${directory#"$ROOT"/}/alcove"
    quietly cmake -S "$ROOT" -B "$directory" -G Ninja -DALCOVE_WERROR="${ALCOVE_WERROR:-OFF}" \
        ${SYSROOT:+"-DCMAKE_SYSROOT=$SYSROOT"} "$@"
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
