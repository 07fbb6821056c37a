"""A closed network with a small internet of its own, for everything that a sandbox does beyond its host.

    host ───────────── internet ───────────── client
    alcove, and the    DNS, web hosts, echo   another machine, for
    calling process    ports and proxies      an app that uses alcove

Each is a network namespace, and none has a link to the real network. `plan` has the addresses, names and ports.

    with Lab() as lab, lab.server("network: {profile: internet}") as server:
        sandbox = Sandbox.create(**server.sdk_options)
        sandbox.files.write("/tmp/lab.pem", lab.ca.file.read_text())
        mark = lab.mark()
        sandbox.commands.run("curl --cacert /tmp/lab.pem https://api.example.com/")
        assert [request.host for request in lab.since(mark, Request)] == ["api.example.com"]

        lab.dns.records["pypi.test"] = [plan.COM]               # another name, with a certificate on demand
        lab.web.sites["pypi.test"] = {"/simple/": b"<html>"}    # and its pages; or an aiohttp handler
        with lab.internet.entered():                            # any other service
            listener = socket.create_server((plan.COM, 8200))

    with Lab() as lab, lab.server(arguments=["--public-url", "https://alcove.test:8443"], listen=False) as server:
        lab.client.run([sys.executable, "app.py"], env=server.env)

The calling process moves into the host, with the lab's resolver and CA, and so do the threads and programs that it
starts. The SDK keeps its threads for ever, so a process can use it in one lab only, and not before that. Any number of
processes can have a lab each.
"""

from tests.lab import plan
from tests.lab.lab import Lab
from tests.lab.record import Contact, Event, Handshake, Query, Request, Tunnel

__all__ = ["Contact", "Event", "Handshake", "Lab", "Query", "Request", "Tunnel", "plan"]
