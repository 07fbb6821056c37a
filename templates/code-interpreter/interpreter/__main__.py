import asyncio
import logging

from .contexts import Contexts
from .languages import PYTHON
from .web import application

PORT = 49999


async def serve() -> None:
    contexts = Contexts()
    # The port opens last, so a template's snapshot holds a kernel that has already run something.
    await contexts.default(PYTHON).start()
    application(contexts).listen(PORT)
    await asyncio.Event().wait()


logging.basicConfig(format="%(asctime)s %(message)s")
asyncio.run(serve())
