"""Stands between a client and the shared server, so that a test can take the server away from that client alone."""

import contextlib
import socket
import threading
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.url = ("127.0.0.1", urlsplit(url).port), f"http://127.0.0.1:{self.server_address[1]}"
        self.frozen, self.connections = False, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def cut(self):
        self.shutdown()
        self.server_close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *error):
        self.cut()


class _Handler(BaseRequestHandler):
    def handle(self):
        self.server.connections.append(self.request)
        with socket.create_connection(self.server.target) as upstream:
            threading.Thread(target=self._pump, args=(upstream, self.request), daemon=True).start()
            self._pump(self.request, upstream)

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if not self.server.frozen:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
