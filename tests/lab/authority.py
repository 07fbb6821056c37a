"""The lab's certificate authority."""

import ssl
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import trustme

from tests.lab import plan

ADDRESSES = [plan.COM, plan.ORG, plan.NET, plan.NAMELESS, plan.PROXY, plan.PRIVATE, "1.1.1.1", "8.8.8.8"]


class Authority:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.root = trustme.CA(organization_name="alcove lab")
        self.file = directory / "ca.pem"
        self.root.cert_pem.write_to_path(self.file)
        self.contexts: dict[str | None, ssl.SSLContext] = {}

    def issue(self, *names: str) -> tuple[Path, Path]:
        """The files of a new certificate and its key."""
        leaf = self.root.issue_cert(*names)
        stem = self.directory / f"leaf-{len(list(self.directory.glob('leaf-*.key')))}"
        leaf.cert_chain_pems[0].write_to_path(stem.with_suffix(".pem"))
        leaf.private_key_pem.write_to_path(stem.with_suffix(".key"))
        return stem.with_suffix(".pem"), stem.with_suffix(".key")

    def leaf_for(self, name: str | None) -> trustme.LeafCert:
        match name:
            case None:
                return self.root.issue_cert(*ADDRESSES)
            case "untrusted.test":
                return trustme.CA().issue_cert(name)
            case "misnamed.test":
                return self.root.issue_cert("another.test")
            case "expired.test":
                return self.root.issue_cert(name, not_after=datetime.now(UTC) - timedelta(days=1))
            case _:
                return self.root.issue_cert(name)

    def server_context(self, on_hello: Callable[[str | None], None]) -> ssl.SSLContext:
        """Presents a certificate for whatever name the client asks for."""

        def choose(connection: ssl.SSLObject, name: str | None, _: ssl.SSLContext) -> None:
            on_hello(name)
            if name not in self.contexts:
                self.contexts[name] = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                self.contexts[name].set_alpn_protocols(["http/1.1"])
                self.leaf_for(name).configure_cert(self.contexts[name])
            connection.context = self.contexts[name]

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.sni_callback = choose
        return context
