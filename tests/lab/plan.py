"""The lab's addresses, names and ports. Every address of the internet serves every port."""

HOST = "203.0.113.2"
HOST_PRIVATE = "192.168.50.2"  # The host has this one too. Both serve ECHO, as does its loopback.
HOST_ROUTER = "203.0.113.1"
CLIENT = "203.0.113.18"
CLIENT_ROUTER = "203.0.113.17"

COM = "198.51.100.10"
ORG = "198.51.100.20"
NET = "198.51.100.30"
BAD = "198.51.100.40"
PROXY = "198.51.100.50"
SECOND_PROXY = "198.51.100.51"
RESOLVER = "198.51.100.53"  # That of the host and of the client.
NAMELESS = "198.51.100.60"
MANY = [f"198.51.100.{number}" for number in range(100, 200)]
PRIVATE = "10.1.2.3"
ALL_PRIVATE = [PRIVATE, "100.64.1.1", "172.16.5.5", "192.0.0.77", "192.168.7.7", "198.19.7.7"]
INTERNET = ["198.51.100.1/24", "1.1.1.1/32", "8.8.8.8/32", *(f"{address}/32" for address in ALL_PRIVATE)]

# A list is addresses, and a string is an alias. A wildcard matches at any depth.
RECORDS: dict[str, list[str] | str] = {
    "example.com": [COM],
    "*.example.com": [COM],
    "example.org": [ORG],
    "*.example.org": [ORG],
    "example.net": [NET],
    "*.example.net": [NET],
    "neighbour.test": [COM],  # Another site behind the same front end.
    "alias.test": "www.example.org",
    "large.test": MANY,  # Too large for a datagram.
    "private.test": [PRIVATE],
    "mixed.test": [PRIVATE, ORG],
    "untrusted.test": [BAD],  # These three have certificates with those faults.
    "misnamed.test": [BAD],
    "expired.test": [BAD],
    "proxy.test": [PROXY],
    "second-proxy.test": [SECOND_PROXY],
    "alcove.test": [HOST],
    "*.alcove.test": [HOST],
}

ECHO = 7  # TCP and UDP. TCP sends all that came, and closes after the client's half-close.
BANNER = 22  # Speaks first, then echoes.
GREETING = b"SSH-2.0-lab\r\n"
CLOSED = 81  # Nothing listens here.
DNS = 53
OTHER_DNS = 5353
HTTP = 80
OTHER_HTTP = 8080
HTTPS = 443
OTHER_HTTPS = 8443

SOCKS = 1080
SOCKS_AUTH = 1081
SOCKS_TLS = 1443  # Wants the password too.
CONNECT = 3128
CONNECT_AUTH = 3129
CONNECT_TLS = 3443  # Wants the password too.
PROXY_USER = "lab-user"
PROXY_PASSWORD = "lab-password"
