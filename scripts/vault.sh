# shellcheck shell=bash
# The HashiCorp Vault that the tests run against. Source lib.sh first.

# Installs build/vault/bin/vault, if micromamba is there to do it. Without a `vault`, its tests are skipped.
need_vault() {
    [ ! -x "$ROOT/build/vault/bin/vault" ] || return 0
    command -v micromamba >/dev/null || return 0
    say "Installing Vault"
    quietly micromamba create -y --always-copy -p "$ROOT/build/vault" --override-channels -c conda-forge vault
}
