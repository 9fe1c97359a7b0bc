"""Tasks that wait for good, for `dump`."""

import asyncio
import os


async def idle():
    await asyncio.Event().wait()


async def query():
    await asyncio.sleep(1000)


async def handle():
    await asyncio.gather(asyncio.create_task(query(), name="orders"))


async def main():
    others = [asyncio.create_task(idle()) for _ in range(300)]
    print("pid", os.getpid(), flush=True)
    await handle()
    await asyncio.gather(*others)


asyncio.run(main())
