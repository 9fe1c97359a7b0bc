"""A FastAPI service: /search works too hard, and /stock waits for a slow peer."""

import difflib
import socket
import sys

import uvicorn
from fastapi import FastAPI

NAMES = [f"article number {number} in colour {number % 7}" for number in range(2000)]
WAREHOUSE = ("127.0.0.1", int(sys.argv[1]))

app = FastAPI()


def suggest(word):
    return difflib.get_close_matches(word, NAMES)  # the cause of the work


def ask_warehouse():
    with socket.create_connection(WAREHOUSE) as connection:
        return connection.recv(16).decode()  # the cause of the wait


@app.get("/search")
def search(word: str):
    return {"names": suggest(word)}


@app.get("/stock")
def stock():
    return {"count": ask_warehouse()}


@app.get("/quit")
async def quit_soon():
    server.should_exit = True


listener = socket.create_server(("127.0.0.1", 0))
print("port", listener.getsockname()[1], flush=True)
server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
server.run([listener])
