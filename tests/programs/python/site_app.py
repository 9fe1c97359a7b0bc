"""A WSGI application."""

from burning import burn


def application(environ, start_response):
    burn(1)
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
