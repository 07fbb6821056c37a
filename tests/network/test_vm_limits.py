"""The rate limit that Firecracker puts on a VM's link."""

import pytest

from tests.lab.plan import COM
from tests.network.guest import MIB

pytestmark = pytest.mark.firecracker_only


def test_the_link_is_limited_both_ways(lab, create):
    """Each transfer is ten seconds' worth. A busy machine can only make it longer."""
    server = lab.server()
    server.firecracker = {"network_mib_per_second": 1}
    server.configure()
    with server:
        guest = create(server)
        for request in (f"http://{COM}/bytes/{10 * MIB}", f"--data-binary @/tmp/body http://{COM}/"):
            guest.run(f"truncate -s {10 * MIB} /tmp/body")
            assert float(guest.run(f"curl -sf -o /dev/null -w '%{{time_total}}' {request}")) > 8
