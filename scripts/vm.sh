# shellcheck shell=bash
# Where Firecracker can run: on this host, or in the test VM.

have_firecracker() {
    [ -n "${ALCOVE_FIRECRACKER:-}" ] && [ -x "$ALCOVE_FIRECRACKER/firecracker" ] && [ -x "$ALCOVE_FIRECRACKER/jailer" ]
}

# /dev/kvm alone proves nothing: a PVM host has it, and boots no stock kernel.
kvm_works() { [ -w /dev/kvm ] && grep -qwE 'vmx|svm' /proc/cpuinfo; }

# in_vm [--cpus N] [--limit SECONDS] [--share DIRECTORY] -- COMMAND...
in_vm() {
    need_packages qemu-system-x86
    "$ROOT/build/venv/bin/python" -m tests.vm "$@" </dev/null
}

# Unpacks Docker for a test to copy into a template, since the test VM reaches no registry.
need_docker() {
    export ALCOVE_TEST_DOCKER=$ROOT/build/docker/root
    unpack_packages "$ALCOVE_TEST_DOCKER" docker.io containerd runc libdevmapper1.02.1 busybox-static
    rm -f "${ALCOVE_TEST_DOCKER:?}"/usr/{bin/{ctr,dnet,containerd-shim,containerd-shim-runc-v1},sbin/ovrouter}
}
