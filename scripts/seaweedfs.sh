# shellcheck shell=bash
# The S3 service that the tests run against. Source lib.sh first.

# Installs build/seaweedfs/bin/weed, if micromamba is there to do it. Without a `weed`, the S3 tests are skipped.
need_seaweedfs() {
    [ ! -x "$ROOT/build/seaweedfs/bin/weed" ] || return 0
    command -v micromamba >/dev/null || return 0
    say "Installing SeaweedFS"
    quietly micromamba create -y --always-copy -p "$ROOT/build/seaweedfs" --override-channels -c conda-forge seaweedfs
}
