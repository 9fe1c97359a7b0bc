"""A FastAPI service under the load of its own child. Each endpoint has a known await and computation.

With the argument `profiles`, some requests get a profile of their own, and the client prints the latency of each.
"""

import asyncio
import http.client
import os
import socket
import subprocess
import sys
import threading
import time

from timing import TOTALS, print_totals, spin, timed

CLIENTS, REQUESTS = 8, 20
PROFILED = 6


def connect(port):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    send(connection, "/ready", "ready")
    return connection


def send(connection, path, name):
    with timed(name):
        connection.request("GET", path)
        assert connection.getresponse().read() == b"1"


def load(port, has_profiles):
    def client(index):
        connection, path = connect(port), "orders" if index % 4 else "stock"
        for turn in range(REQUESTS):
            time.sleep((7 * index + 11 * turn) % 23 / 1000)
            send(connection, f"/{path}", f"latency_{path}")

    def profiled():
        connection = connect(port)
        for number in range(PROFILED):
            send(connection, f"/report?number={number}", f"latency_{number}")

    threads = [threading.Thread(target=client, args=(index,)) for index in range(CLIENTS)]
    threads += [threading.Thread(target=profiled)] * has_profiles
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print_totals()


async def query_orders():
    with timed("query_orders", 100):
        await asyncio.sleep(0.1)


def price():
    with timed("price", 6):
        spin(6)


async def query_stock():
    with timed("query_stock", 150):
        await asyncio.sleep(0.15)


async def query_report():
    await asyncio.sleep(0.2)


def render_report():
    spin(40)


def read_template():
    time.sleep(0.1)


async def ready():
    return 1


async def orders():
    await query_orders()
    price()
    return 1


async def stock():
    await query_stock()
    return 1


async def report(number: int):
    with timed(f"handler_{number}"):
        await asyncio.gather(query_report())
        await asyncio.to_thread(read_template)
        render_report()
    return 1


def make_app(has_profiles):
    import fastapi

    app = fastapi.FastAPI()
    for handler in (ready, orders, stock, report):
        app.get(f"/{handler.__name__}")(handler)
    if not has_profiles:
        return app
    import softstep

    def choose(scope):
        number = scope["query_string"].decode().removeprefix("number=")
        return softstep.Profile(f"request{number}.softstep", wall=True) if number else None

    return softstep.ASGIMiddleware(app, choose)


def serve(loop, has_profiles):
    import uvicorn

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(uvicorn.Config(make_app(has_profiles), loop=loop, log_level="warning"))

    def run_client():
        command = [sys.executable, __file__, "client", str(listener.getsockname()[1]), *sys.argv[2:]]
        TOTALS["status"][0] = subprocess.run(command, check=False).returncode
        server.should_exit = True

    threading.Thread(target=run_client).start()
    server.run([listener])
    print_totals()
    os._exit(int(TOTALS["status"][0]))


if sys.argv[1] == "client":
    load(int(sys.argv[2]), "profiles" in sys.argv)
else:
    serve(sys.argv[1], "profiles" in sys.argv)
