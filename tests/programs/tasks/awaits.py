"""Awaits in each of asyncio's ways: `on_KIND` waits for `for_KIND`. The argument names the loop's module."""

import asyncio
import importlib
import sys
import time

from timing import print_totals, spin, timed

MS = 300


async def pause(kind, ms=MS):
    with timed(kind, ms):
        await asyncio.sleep(ms / 1000)


async def for_call():
    await pause("call")


async def on_call():
    await for_call()


async def for_task():
    await pause("task")


async def on_task():
    await asyncio.create_task(for_task(), name="größe")


async def quick():
    await pause("quick", MS / 2)


async def for_gather():
    await pause("gather")


async def on_gather():
    await asyncio.gather(quick(), for_gather())


async def for_wait():
    await pause("wait")


async def on_wait():
    await asyncio.wait([asyncio.ensure_future(for_wait())])


async def for_shield():
    await pause("shield")


async def on_shield():
    await asyncio.wait_for(asyncio.shield(for_shield()), 100)


async def for_group():
    await pause("group")


async def on_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(for_group())


def for_thread():
    with timed("thread", MS):
        time.sleep(MS / 2000)
        spin(MS / 2)


async def on_thread():
    await asyncio.to_thread(for_thread)


async def for_generator():
    await pause("generator")
    yield


async def on_generator():
    async for _ in for_generator():
        pass


async def for_computation():
    with timed("computation", MS):
        spin(MS)


async def on_computation():
    await asyncio.gather(for_computation())


async def for_queue(queue):
    await pause("queue")
    queue.put_nowait(1)


async def on_queue():
    queue = asyncio.Queue()
    producer = asyncio.create_task(for_queue(queue))
    await queue.get()
    await producer


def hog():
    with timed("blocked", MS):
        spin(MS)


async def blocker():
    hog()


async def victim():
    await asyncio.sleep(0)


async def on_blocked():
    await asyncio.gather(victim(), blocker())


async def main():
    steps = [on_call, on_task, on_gather, on_wait, on_shield, on_thread, on_generator, on_computation]
    steps += [on_queue, on_blocked] + [on_group] * hasattr(asyncio, "TaskGroup")
    with timed("all"):
        for step in steps:
            print("began", step.__name__, flush=True)
            await step()


importlib.import_module(sys.argv[1]).run(main())
print_totals()
