"""Serves pages that take some work, on a port that it prints."""

from http.server import BaseHTTPRequestHandler, HTTPServer

from burning import burn


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        burn(20)
        self.send_response(204)
        self.end_headers()


server = HTTPServer(("127.0.0.1", 0), Handler)
print("port", server.server_port, flush=True)
server.serve_forever()
