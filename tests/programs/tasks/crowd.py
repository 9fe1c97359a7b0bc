"""A few tasks that are active among thousands that idle, of which some wake once."""

import asyncio

from timing import print_totals, timed


async def idle(event):
    with timed("idle"):
        await event.wait()


async def first_half():
    with timed("first_half"):
        await asyncio.sleep(1)


async def second_half():
    with timed("second_half"):
        await asyncio.sleep(1)


async def waking():
    await first_half()
    await second_half()


async def brief():
    with timed("brief", 50):
        await asyncio.sleep(0.05)


async def main():
    event = asyncio.Event()
    crowd = [asyncio.create_task(idle(event)) for _ in range(2000)]
    await asyncio.sleep(0.5)
    crowd += [asyncio.create_task(waking()) for _ in range(100)]
    for _ in range(50):
        await asyncio.create_task(brief())
    event.set()
    await asyncio.gather(*crowd)


asyncio.run(main())
print_totals()
