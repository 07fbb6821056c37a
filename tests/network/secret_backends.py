"""Real secret backends on the loopback of the lab's host: HashiCorp Vault, and moto for AWS."""

import json
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from urllib.request import Request, urlopen

import boto3

from tests.harness import ROOT, wait_for
from tests.s3 import free_ports

VAULT = shutil.which(ROOT / "build" / "vault" / "bin" / "vault") or shutil.which("vault")


class Backend:
    """A context manager."""

    def __init__(self, directory):
        self.directory = directory
        [self.port] = free_ports(1)

    def __enter__(self):
        with (self.directory / "log").open("w") as log:
            variables = {"HOME": str(self.directory), "AWS_EC2_METADATA_DISABLED": "true"}
            self.process = subprocess.Popen(self.command(), env=variables, stdout=log, stderr=log)
        try:
            wait_for(self.listens, f"{type(self).__name__} to listen", timeout=90)
            self.set_up()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.process.kill()
        self.process.wait()

    def listens(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def has_unread_request(self):
        rows = [line.split() for line in Path("/proc/thread-self/net/tcp").read_text().splitlines()]
        return any(row[1].endswith(f":{self.port:04X}") and not row[4].endswith(":00000000") for row in rows)


class Vault(Backend):
    """It has a CA of its own, and alcove gets a token that can only read."""

    def command(self):
        self.root_token = token_hex()
        options = {"listen-address": f"127.0.0.1:{self.port}", "root-token-id": self.root_token}
        options |= {"tls-cert-dir": self.directory, "tls": "true", "no-store-token": "true"}
        return [VAULT, "server", *(f"-dev-{name}={value}" for name, value in options.items())]

    def set_up(self):
        wait_for(lambda: "Root Token:" in (self.directory / "log").read_text(), "Vault to unseal")
        self.ca_file, self.token_file = self.directory / "vault-ca.pem", self.directory / "token"
        self.address = f"https://127.0.0.1:{self.port}"
        self.call("PUT", "sys/policy/reader", policy='path "secret/data/*" { capabilities = ["read"] }')
        self.issue_token()
        self.settings = {"address": self.address, "ca_file": str(self.ca_file), "token_file": str(self.token_file)}

    def call(self, method, path, **body):
        headers = {"X-Vault-Token": self.root_token}
        request = Request(f"{self.address}/v1/{path}", json.dumps(body).encode(), headers, method=method)
        with urlopen(request, context=ssl.create_default_context(cafile=self.ca_file)) as reply:
            return json.loads(reply.read() or "null")

    def issue_token(self):
        self.token = self.call("POST", "auth/token/create", policies=["reader"])["auth"]["client_token"]
        self.token_file.write_text(f"{self.token}\n")

    def put(self, path, **fields):
        self.call("POST", f"secret/data/{path}", data=fields)


class Aws(Backend):
    """Once set up, it checks every request's signature."""

    region = "eu-west-1"

    def command(self):
        return [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(self.port)]

    def set_up(self):
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.settings = {"region": self.region, "endpoint": self.endpoint}
        self.settings |= {"access_key_id": "unchecked", "secret_access_key": "unchecked"}
        iam = self.client("iam")
        policy = json.dumps(
            {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
        )
        iam.create_user(UserName="alcove")
        iam.put_user_policy(UserName="alcove", PolicyName="all", PolicyDocument=policy)
        key = iam.create_access_key(UserName="alcove")["AccessKey"]
        role = iam.create_role(RoleName="alcove", AssumeRolePolicyDocument=policy)["Role"]
        iam.put_role_policy(RoleName="alcove", PolicyName="all", PolicyDocument=policy)
        self.session = self.client("sts").assume_role(RoleArn=role["Arn"], RoleSessionName="alcove")["Credentials"]
        self.settings |= {"access_key_id": key["AccessKeyId"], "secret_access_key": key["SecretAccessKey"]}
        urlopen(Request(f"{self.endpoint}/moto-api/reset-auth", b"0", {"Content-Type": "text/plain"})).close()

    def client(self, service="secretsmanager", region=region):
        credentials = {f"aws_{name}": self.settings[name] for name in ("access_key_id", "secret_access_key")}
        return boto3.client(service, region_name=region, endpoint_url=self.endpoint, **credentials)
