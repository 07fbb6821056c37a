"""A sandbox with a rule, and what its requests come to."""

import shlex
from secrets import token_hex

from e2b import Sandbox, Secret

from tests.lab import Request

HOST = "api.example.com"
OTHER_HOST = "api.example.org"


def rule(**headers):
    return [{"transform": {"headers": headers}}]


def make_secret(server, value="", randomized=False, **scope):
    metadata = {f"alcove.{key}": str(text) for key, text in scope.items()}
    return Secret.create(token_hex(8), value, metadata, randomized_placeholder=randomized, **server.sdk_options)


def trail(server, secret):
    """Oldest first, and one entry for each time."""
    entries = server.api("GET", f"/secrets/{secret.secret_id}/audit").json
    return [entry for entry in reversed(entries) for _ in range(entry["count"])]


class Caller:
    def __init__(self, lab, server, sandbox=None, **options):
        self.lab = lab
        self.sandbox = sandbox or Sandbox.create(**options, **server.sdk_options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.sandbox.kill()

    def set_rules(self, rules):
        self.sandbox.update_network({"rules": rules})

    def use(self, secret, hosts=(HOST,)):
        self.set_rules({host: rule(Key=Secret.fill(secret)) for host in hosts})

    def send(self, url=f"https://{HOST}/", *arguments):
        """The request as it arrived; or the status, if nothing did."""
        mark = self.lab.mark()
        command = shlex.join(["curl", "-sS", "-o", "/dev/null", "-w", "%{http_code}", url, *arguments])
        status = int(self.sandbox.commands.run(command).stdout)
        arrived = self.lab.since(mark, Request)
        assert len(arrived) == (status == 200)
        return arrived[0] if arrived else status

    def key(self, *arguments):
        """The header that `use` asked for, as it arrived; or the status."""
        outcome = self.send(*arguments)
        return outcome.headers.get("key") if isinstance(outcome, Request) else outcome
