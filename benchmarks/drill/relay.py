"""The network between a client and one server, which can refuse, lose answers or fall silent."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, server_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.server_port = server_port
        self.address = f"127.0.0.1:{self.server_address[1]}"
        # Each breaks connections that are open already, too.
        self.carries_calls = self.carries_answers = True
        # New connections are accepted and never answered.
        self.is_silent = False
        # What each client that still waits has sent.
        self.held = {}
        self.refusals = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def held_after_sending(self, words):
        # A copy, since each connection's thread changes the table.
        return {client for client, sent in self.held.copy().items() if words in sent}

    def close(self):
        self.is_silent = False
        self.shutdown()
        self.server_close()


class _Connection(BaseRequestHandler):
    def handle(self):
        with suppress(OSError):
            if self.server.is_silent:
                self._hold()
            else:
                self._pass_on()

    def _hold(self):
        relay, client = self.server, self.request
        relay.held[client] = b""
        try:
            while relay.is_silent:
                if select.select([client], [], [], 0.1)[0]:
                    if not (data := client.recv(2**16)):
                        return
                    relay.held[client] += data
        finally:
            del relay.held[client]

    def _pass_on(self):
        relay, client = self.server, self.request
        with socket.create_connection(("127.0.0.1", relay.server_port)) as server:
            while True:
                for source in select.select([client, server], [], [])[0]:
                    is_call = source is client
                    data = source.recv(2**16)
                    if data and not relay.carries_calls:
                        relay.refusals += 1
                    if not (data and relay.carries_calls and (is_call or relay.carries_answers)):
                        return
                    (server if is_call else client).sendall(data)
