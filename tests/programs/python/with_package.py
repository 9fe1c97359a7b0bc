"""Uses each part of the package softstep."""

import asyncio
import threading

import softstep
from burning import burn, measured


def outside():
    burn(100)


def labelled():
    burn(200)


def bystander():
    burn(200)


@softstep.Profile("thread.softstep", thread=True)
def decorated():
    other = threading.Thread(target=bystander)
    other.start()
    burn(100)
    other.join()


outside()
with softstep.Profile("process.softstep"):
    with softstep.labels(job="größe"):
        measured("labelled", labelled)
    decorated()

try:
    softstep.Profile("missing/folder.softstep").start()
    raise AssertionError("a profile was started in a missing folder")
except FileNotFoundError as error:
    assert "missing/folder" in str(error)


def body(environ, start_response):
    burn(100)
    yield b"ok"


wsgi = softstep.WSGIMiddleware(body, lambda environ: softstep.Profile("wsgi.softstep", thread=True))
response = wsgi({"REQUEST_METHOD": "GET", "PATH_INFO": "/page\0" + "x" * 5000}, None)
assert list(response) == [b"ok"]
response.close()


def for_a():
    burn(20)


def for_b():
    burn(20)


async def application(scope, receive, send):
    for _ in range(5):
        {"/a": for_a, "/b": for_b}[scope["path"]]()
        await asyncio.sleep(0)


async def serve_both():
    def choose(scope):
        return softstep.Profile("asgi.softstep") if scope["path"] == "/a" else None

    asgi = softstep.ASGIMiddleware(application, choose)
    scopes = [{"type": "http", "method": "GET", "path": path} for path in ("/a", "/b")]
    await asyncio.gather(*(asgi(scope, None, None) for scope in scopes))


asyncio.run(serve_both())
