# shellcheck shell=bash
# Helm, and the API server that the chart is installed into. Source lib.sh first.

# Installs helm, kube-apiserver and etcd in build/kubernetes/bin, if micromamba is there to do it. Without them, the
# tests that need the chart are skipped.
need_kubernetes() {
    local bin=$ROOT/build/kubernetes/bin
    [ ! -x "$bin/helm" ] || [ ! -x "$bin/kube-apiserver" ] || [ ! -x "$bin/etcd" ] || return 0
    command -v micromamba >/dev/null || return 0
    say "Installing Helm, kube-apiserver and etcd"
    quietly micromamba create -y --always-copy -p "$ROOT/build/kubernetes" --override-channels -c conda-forge \
        kubernetes-helm kubernetes-server etcd
}
