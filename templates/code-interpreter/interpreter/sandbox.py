"""What envd knows of the sandbox."""

import json

from tornado.httpclient import AsyncHTTPClient, HTTPClientError

from .kernel import KernelError

VARIABLES_URL = "http://127.0.0.1:49983/envs"


async def sandbox_variables() -> dict[str, str]:
    try:
        reply = await AsyncHTTPClient().fetch(VARIABLES_URL)
    except (OSError, HTTPClientError) as error:
        raise KernelError(f"Cannot read the sandbox's variables: {error}") from error
    return dict(json.loads(reply.body))
