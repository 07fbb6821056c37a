"""A Debian 12 VM under emulation, with its stock kernel, systemd, cgroup v2 and nested KVM, and no network device.

    python -m tests.vm -- pytest tests/blackbox/test_limits.py     # boots, runs this as root, and ends

    python -m tests.vm --keep /tmp/vm.sock &                       # stays up until it is killed
    python -m tests.vm --in /tmp/vm.sock -- build/alcove doctor    # any number of these, also at once

The checkout, the directory of $ALCOVE and each `--share` are the host's own, at the same paths. The virtual
environment, $ALCOVE_FIRECRACKER and /var/cache/alcove are copies. All else that the VM writes ends with it. /var/tmp
and the cache are on one btrfs. A command gets the caller's ALCOVE* and PYTEST* variables, and the environment's PATH.
"""
