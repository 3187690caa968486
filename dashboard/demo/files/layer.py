"""A serving layer on top of the engine."""

import sys

from engine import Engine, Request
from server import serve


class Layer(Engine):
    def __init__(self) -> None:
        super().__init__()
        self.admitted = 0

    def add_request(self, request: Request) -> None:
        self.admitted += 1
        super().add_request(request)


if __name__ == "__main__":
    serve(Layer(), int(sys.argv[1]))
