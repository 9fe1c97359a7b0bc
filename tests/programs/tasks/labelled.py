"""Tasks that take turns, each under its own label, which passes to its child and to its job in a thread."""

import asyncio

import softstep
from timing import spin


def work_a():
    spin(10)


def work_b():
    spin(10)


async def turns(work):
    for _ in range(10):
        work()
        await asyncio.sleep(0)


async def handle(name, work):
    with softstep.labels(job=name):
        await turns(work)
        await asyncio.create_task(turns(work))
        for _ in range(10):
            await asyncio.to_thread(work)


async def main():
    await asyncio.gather(handle("a", work_a), handle("b", work_b))


with softstep.labels(whole="yes"):
    asyncio.run(main())
