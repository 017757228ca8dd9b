"""A small HTTP service for train_on_labels.py. It stands in for an inference or a reward server.

A POST of rows of numbers, in JSON, is answered with a label for each row. The service listens on
MASTER_PORT, which sdrv has reserved for its role, and runs until sdrv ends it.
"""

import json
import os
import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Labeller(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        rows = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = json.dumps([[sum(row)] for row in rows]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_request(self, code: object = "-", size: object = "-") -> None:
        """A line for each step of each rank would fill the job's log."""


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in os.environ["MASTER_ADDR"] else socket.AF_INET
    request_queue_size = 1024  # All ranks call at once.


if __name__ == "__main__":
    Server(("", int(os.environ["MASTER_PORT"])), Labeller).serve_forever()
