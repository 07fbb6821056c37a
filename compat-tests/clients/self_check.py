"""Runs each of Inspect AI's sandbox checks in a sandbox of its E2B provider, and prints how each ended, as JSON."""

import asyncio
import json

from inspect_ai.util._sandbox import self_check
from inspect_sandboxes.e2b._e2b import E2BSandboxEnvironment as Provider

TASK = "self-check"
AT_ONCE = 6  # Several only wait for a timeout.


async def outcome(name, room):
    async with room:
        sandboxes = await Provider.sample_init(TASK, None, {})
        try:
            await getattr(self_check, name)(sandboxes["default"])
        except Exception as error:
            return name, f"{type(error).__name__}: {error}"[:500]
        finally:
            await Provider.sample_cleanup(TASK, None, sandboxes, False)
        return name, None


async def main():
    await Provider.task_init(TASK, None)
    room = asyncio.Semaphore(AT_ONCE)
    outcomes = await asyncio.gather(*(outcome(name, room) for name in self_check.__all__))
    await Provider.task_cleanup(TASK, None, True)
    print(json.dumps(dict(outcomes)))


asyncio.run(main())
