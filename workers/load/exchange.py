"""One request and its HTTP response."""

import httptools
import orjson

from workers.load.endpoint import Endpoint
from workers.load.protocols.stream import BrokenStream, Stream, words_of_body
from workers.load.records import Chunks, Reply

_MAX_ERROR_BODY_BYTES = 2**16
_MAX_BYTES_WITHOUT_A_TOKEN = 2**20
_SPARE_CHUNKS = 128


class Exchange:
    def __init__(self, stream: Stream, endpoint: Endpoint) -> None:
        self.stream, self.endpoint = stream, endpoint
        self.message = endpoint.post(orjson.dumps(stream.body(endpoint.model)))
        self.began_s = self.sent_s = self.last_byte_s = 0.0
        self.answered = self.complete = self.reusable = self.endless = False
        self.error: str | None = None
        self._status = 0
        self._has_length = False
        self._refusal = self._location = b""
        self._parts: list[bytes] = []
        self._bytes_at_chunk = self._bytes = self._chunks = 0
        asked = stream.most_tokens()
        self._max_chunks = 2 * asked + _SPARE_CHUNKS
        # A /generate frame repeats the prompt, perhaps escaped, and all the output so far.
        self._max_bytes = _MAX_BYTES_WITHOUT_A_TOKEN + 6 * len(self.message) + 64 * asked
        self.on_body = self._parts.append
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._has_length |= name.lower() in (b"content-length", b"transfer-encoding")
        if name.lower() == b"location":
            self._location = value

    def on_headers_complete(self) -> None:
        self._status = self._status if self.complete else self._parser.get_status_code()

    def on_message_complete(self) -> None:
        if self._status >= 200:
            self.complete, self.reusable = True, self._parser.should_keep_alive()

    def feed(self, data: bytes, arrival_s: float) -> None:
        """Afterwards the exchange may be `complete`, or have an `error`."""
        self.answered = True
        # Keep times in order even if the wall clock, which the kernel stamps with, jumps.
        self.last_byte_s = arrival_s = max(arrival_s, self.last_byte_s)
        fault = None
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.reusable = False
            fault = f"the answer is not valid HTTP: {words_of_body(data[:120])}"
        try:
            for part in self._parts:
                if self._status == 200:
                    self.stream.feed(part, arrival_s)
                else:
                    self._refusal += part
        except BrokenStream as error:
            self.error = str(error)
        self._parts.clear()
        if fault and not (self.error or self.complete or self.stream.over):
            self.error = fault
        self._bytes += len(data)
        if (chunks := len(self.stream.arrivals_s)) > self._chunks:
            self._chunks, self._bytes_at_chunk = chunks, self._bytes
        if (
            chunks > self._max_chunks
            or self._bytes - self._bytes_at_chunk > self._max_bytes
            or len(self._refusal) > _MAX_ERROR_BODY_BYTES
        ):
            self.endless = True
            self.error = "the stream does not end: it is far longer than max_tokens allows"

    def hang_up(self, error: OSError | None, established: bool) -> None:
        """The connection has ended, which completes a body that has no length."""
        why = f": {getattr(error, 'verify_message', error.strerror)}" if error else ""
        if self._status and (self.stream.over or not self._has_length):
            self.complete = True
        elif not established:
            self.error = f"cannot connect to {self.endpoint.authority}{why}"
        elif not self.answered:
            self.error = f"the connection closed with no answer{why}"
        else:
            self.error = f"the connection closed in the middle of the stream{why}"

    def reply(self, ended_s: float, stalled: bool, keeps_text: bool) -> Reply:
        chunks, error = Chunks(), self.error
        if 300 <= self._status < 400 and self._location:
            address = words_of_body(self._location)
            origin = self.endpoint.origin if address.startswith("/") else ""
            error = f"HTTP {self._status}: moved to {origin}{address}"
        elif self._status not in (0, 200):
            error = f"HTTP {self._status}: {words_of_body(self._refusal)}".removesuffix(": ")
        elif not error:
            try:
                chunks = self.stream.finish()
            except BrokenStream as broken:
                error = str(broken)
        if error:
            error = self.endpoint.masked(error)
        # The parser points back here; without this, the text would wait for the cycle collector.
        del self._parser
        request = self.stream.request
        return Reply(
            number=request.number,
            asked_tokens=request.output_tokens,
            began_s=self.began_s,
            sent_s=self.sent_s,
            ended_s=ended_s,
            chunks=chunks,
            error=error,
            stalled=stalled,
            conversation=request.conversation,
            status=self._status,
            text=self.stream.text() if keeps_text and not error else None,
        )
