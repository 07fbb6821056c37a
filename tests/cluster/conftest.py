import pytest


@pytest.fixture
def cluster(shared_cluster):
    """The shared cluster. After the test it is whole again, and has no sandboxes or volumes."""
    yield shared_cluster
    shared_cluster.mend()
    while sandboxes := shared_cluster.api("GET", "/v2/sandboxes").json:
        for sandbox in sandboxes:
            assert shared_cluster.api("DELETE", f"/sandboxes/{sandbox['sandboxID']}").status in (204, 404)
    for volume in shared_cluster.api("GET", "/volumes").json:
        assert shared_cluster.api("DELETE", f"/volumes/{volume['volumeID']}").status == 204
