"""Switches between two tasks or two greenlets, or with `idle` keeps 10,000 tasks waiting beside a busy one."""

import asyncio
import importlib
import sys
import time


async def take_turns(count: int) -> None:
    for _ in range(count):
        await asyncio.sleep(0)


async def tasks() -> None:
    await asyncio.gather(take_turns(150_000), take_turns(150_000))


def greenlets() -> None:
    module = importlib.import_module("greenlet")
    main = module.getcurrent()

    def give_way() -> None:
        while True:
            main.switch()

    other = module.greenlet(give_way)
    for _ in range(3_000_000):
        other.switch()


async def idle(pause_s: float) -> None:
    event = asyncio.Event()
    crowd = [asyncio.create_task(event.wait()) for _ in range(10_000)]
    await asyncio.sleep(4)
    print("ready", flush=True)
    end_s = time.monotonic() + 11
    while time.monotonic() < end_s:
        await asyncio.create_task(asyncio.sleep(pause_s))
    event.set()
    await asyncio.gather(*crowd)


start_s = time.perf_counter()
if sys.argv[1] == "greenlets":
    greenlets()
else:
    asyncio.run(tasks() if sys.argv[1] == "tasks" else idle(float(sys.argv[2])))
print(f"loop_s={time.perf_counter() - start_s}")
