"""Serves moto's S3 on a loopback port, one request at a time.

S3 checks a write's condition and applies the write in one atomic step. moto's own threaded server does not.
"""
import io
import logging
import sys
import threading

from moto.server import create_backend_app
from werkzeug.serving import run_simple

s3 = create_backend_app("s3")
lock = threading.Lock()


def app(environ, start_response):
    # The body is read first, so that a client that freezes while sending it blocks no other.
    length = int(environ.get("CONTENT_LENGTH") or 0)
    body = environ["wsgi.input"].read(length)
    if len(body) < length:
        start_response("400 Bad Request", [])
        return [b"<Error><Code>IncompleteBody</Code></Error>"]
    environ["wsgi.input"] = io.BytesIO(body)
    with lock:
        return list(s3(environ, start_response))


logging.getLogger("werkzeug").setLevel(logging.ERROR)
run_simple("127.0.0.1", int(sys.argv[1]), app, threaded=True)
