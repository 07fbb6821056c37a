#!/bin/sh
# What the builder runs as root inside a build's sandbox, for the steps other than RUN: steps.sh STEP ARGUMENT...
# A step's result, if it has one, is its standard output.
set -eu
export PATH="/usr/sbin:/usr/bin:/sbin:/bin${PATH:+:$PATH}" # An ENV step may have left these out.

fail() {
    printf '%s\n' "$*" >&2
    exit 1
}

# An owner without a group gets its login group, if it has one.
give() {
    case $1 in
    *:*) chown -Rh -- "$1" "$2" ;;
    *) chown -Rh -- "$1:" "$2" 2>/dev/null || chown -Rh -- "$1" "$2" ;;
    esac
}

# OWNER DIRECTORY. Those that exist stay as they are.
make_directory() {
    first='' above=$2
    while [ ! -e "$above" ]; do
        first=$above above=$(dirname -- "$above")
    done
    mkdir -p -- "$2"
    [ -z "$first" ] || give "$1" "$first"
}

# USER PREVIOUS PATH
step_workdir() {
    case $3 in /*) path=$3 ;; *) path=${2%/}/$3 ;; esac
    make_directory "$1" "$path"
    cd -- "$path"
    pwd
}

# NAME SUDO. A number stands for the user who has it.
step_user() {
    name=${1%%:*}
    if ! id -- "$name" >/dev/null 2>&1; then
        case $name in
        '' | *[!0-9]*) set -- "$2" -- "$name" ;;
        *) set -- "$2" --uid "$name" "user$name" ;;
        esac
        sudo=$1
        shift
        useradd --create-home --shell /bin/bash "$@" >&2
    else
        sudo=$2
    fi
    name=$(id -nu -- "$name")
    if [ "$sudo" = true ]; then
        rule=/etc/sudoers.d/$(printf %s "$name" | tr . _) # sudo skips a file with a dot in its name.
        printf '%s ALL=(ALL:ALL) NOPASSWD: ALL\n' "$name" >"$rule"
        chmod 440 "$rule"
    fi
    printf '%s\n' "$name"
}

# ARCHIVE USER WORKDIR SOURCE DESTINATION OWNER MODE
step_copy() {
    archive=$1 source=$4 target=$5 owner=${6:-$2} mode=$7
    tree=$archive.tree
    trap 'rm -rf "$archive" "$tree"' EXIT
    mkdir "$tree"
    tar -xpf "$archive" --warning=no-unknown-keyword --no-same-owner -C "$tree"
    rm "$archive"

    # The client has expanded the globs, so what comes before the first is the directory to take.
    case $source in *[*?[\{]*) source=$(dirname -- "${source%%[*?[{]*}x") ;; esac
    source=$tree/${source%/}
    [ -e "$source" ] || [ -L "$source" ] || fail "the upload has no '$4'"
    case $target in
    /*) ;;
    *) target=${3:-$(awk -F: -v name="$2" '$1 == name { print $6 }' /etc/passwd)}/$target ;;
    esac
    give "$owner" "$tree"
    [ -z "$mode" ] || [ -L "$source" ] || chmod -R -- "$mode" "$source"

    if [ -d "$source" ] && [ ! -L "$source" ]; then
        make_directory "$owner" "$target"
        # Directories that exist keep their owner and mode, and links to directories, such as /lib, stay links.
        { tar -cf - -C "$source" . || touch "$tree.failed"; } |
            tar -xpf - -C "$target" --same-owner --numeric-owner --no-overwrite-dir --keep-directory-symlink
        ! rm "$tree.failed" 2>/dev/null || fail "cannot read '$4' from the upload"
        return
    fi
    case $target in */) target=$target${source##*/} ;; esac
    [ ! -d "$target" ] || target=$target/${source##*/}
    make_directory "$owner" "$(dirname -- "$target")"
    mv -fT -- "$source" "$target"
}

# TEMPLATE BUILD
step_label() {
    # The template should not be saved halfway through its boot.
    [ "$(cat /proc/1/comm)" != systemd ] || timeout 120 systemctl is-system-running --wait >/dev/null || true
    rm -f /.e2b
    printf 'ENV_ID=%s\nTEMPLATE_ID=%s\nBUILD_ID=%s\n' "$1" "$1" "$2" >/.e2b
}

step=$1
shift
"step_$step" "$@"
