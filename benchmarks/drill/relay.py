"""The network between one worker and the service."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, service_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.service_port = service_port
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        # Each breaks connections that are open already, too.
        self.carries_calls = self.carries_answers = True
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Connection(BaseRequestHandler):
    def handle(self):
        relay, worker = self.server, self.request
        address = ("127.0.0.1", relay.service_port)
        with suppress(OSError), socket.create_connection(address) as service:
            while True:
                for source in select.select([worker, service], [], [])[0]:
                    is_call = source is worker
                    data = source.recv(2**16)
                    if not (data and relay.carries_calls and (is_call or relay.carries_answers)):
                        return
                    (service if is_call else worker).sendall(data)
