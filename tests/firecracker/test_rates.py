"""The disk's rate limits. A busy machine can only make these take longer. Those of the network need the lab."""

import re

import pytest

from tests.blackbox.state import restart
from tests.blackbox.wire import Box

pytestmark = pytest.mark.firecracker_only


@pytest.mark.parametrize(
    ("setting", "load"),
    [
        ({"disk_mib_per_second": 2}, "if=/dev/zero of=/file oflag=direct bs=1M count=20"),
        ({"disk_operations_per_second": 30}, "if=/dev/vda of=/dev/null iflag=direct bs=4k count=300"),
    ],
    ids=["bytes", "operations"],
)
def test_a_limit_holds_though_the_base_snapshot_had_none(own_server, setting, load):
    """Each load is ten seconds' worth, and a bucket starts with one second's."""
    Box(own_server).kill()
    own_server.firecracker = dict(setting)
    restart(own_server)
    report = Box(own_server).output(f"dd {load} 2>&1")
    assert float(re.search(r"copied, ([\d.]+) s", report)[1]) > 8
