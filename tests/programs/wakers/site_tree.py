"""An application, and a client that starts it under gunicorn behind nginx and then asks it for pages.

The arguments are gunicorn's path, the number of requests and each one's milliseconds of work.
"""

import http.client
import os
import socket
import subprocess
import sys
import time

from kinds import work_for

NGINX = """daemon off; master_process off; pid nginx.pid; events {{}}
http {{ access_log off; {temporaries}
  server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://127.0.0.1:{inner}; }} }} }}"""


def render(ms):
    return work_for(ms)


def application(environment, start_response):
    start_response("200 OK", [])
    return [str(render(float(environment["QUERY_STRING"]))).encode()]


def free_ports():
    with socket.socket() as one, socket.socket() as other:
        one.bind(("127.0.0.1", 0))
        other.bind(("127.0.0.1", 0))
        return one.getsockname()[1], other.getsockname()[1]


def ask(port, ms):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET", f"/?{ms}")
        return float(connection.getresponse().read())
    finally:
        connection.close()


def await_servers(port):
    while True:
        try:
            return ask(port, 0)
        except (OSError, ValueError):
            time.sleep(0.05)


def on_pages(port, count, ms):
    return sum(ask(port, ms) for _ in range(count))


def main(gunicorn, count, ms):
    port, inner = free_ports()
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    temporaries = "".join(f"{kind}_temp_path temporary;" for kind in kinds)
    with open("nginx.conf", "w") as file:
        file.write(NGINX.format(temporaries=temporaries, port=port, inner=inner))
    commands = [
        [gunicorn, "-w2", "-b", f"127.0.0.1:{inner}", "--no-control-socket", "site_tree:application"],
        ["/usr/sbin/nginx", "-p", os.getcwd(), "-c", "nginx.conf", "-e", "stderr"],
    ]
    servers = [subprocess.Popen(command) for command in commands]
    await_servers(port)
    time.sleep(0.3)
    start = time.monotonic()
    rendered_ms = on_pages(port, int(count), ms)
    print("render", rendered_ms, (time.monotonic() - start) * 1000, flush=True)
    for server in servers:
        server.terminate()
        server.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
