"""What the lab's hosts note about the traffic that reaches them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Event:
    source: str  # The address that it came from,
    address: str  # and where it arrived.
    port: int


@dataclass(frozen=True)
class Contact(Event):
    """Any connection, datagram or ping, before a service has looked at it."""

    protocol: str  # tcp, udp or icmp


@dataclass(frozen=True)
class Handshake(Event):
    """A TLS client's hello, whether or not the client went on to accept the certificate."""

    server_name: str | None


@dataclass(frozen=True)
class Query(Event):
    protocol: str
    name: str  # In lower case, without the final dot.
    type: str
    message: bytes = field(default=b"", compare=False, repr=False)


@dataclass(frozen=True)
class Request(Event):
    """Noted once the head has come. The body grows as it arrives, up to 1 MiB."""

    source_port: int
    secure: bool
    method: str
    host: str  # Without a port.
    target: str
    headers: dict[str, str]  # Names are in lower case, and repeated values are joined by ", ".
    body: bytearray = field(default_factory=bytearray)


@dataclass(frozen=True)
class Tunnel(Event):
    """What a proxy was asked for, by a client that it let in."""

    target: str  # A name or an address, as it was given, and the port.
    user: str | None
