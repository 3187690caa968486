"""Server-sent events, whatever the boundaries of the reads that bring them."""

from collections.abc import Iterator

from workers.load.protocols.stream import parse

_SILENT_FIELDS = (b":", b"id:", b"retry:")
_MAX_LINES_PARSED_EARLY = 4

# An event's data, when it arrived, and whether the server named it an error.
StreamEvent = tuple[bytes, float, bool]


class EventReader:
    def __init__(self) -> None:
        # This is True while nothing is buffered, so that the next bytes start an event.
        self.between_events = True
        self._partial = bytearray()
        self._after_cr = False
        self._lines: list[bytes] = []
        self._is_error = False
        self._line_s = self._partial_s = 0.0

    def feed(self, data: bytes, arrival_s: float) -> Iterator[StreamEvent]:
        ends_a_crlf = self._after_cr and data.startswith(b"\n")
        self._after_cr = data.endswith(b"\r")
        # On bytes, splitlines knows only CR, LF and CR LF, as the SSE grammar does.
        for line in data[ends_a_crlf:].splitlines(keepends=True):
            if not line.endswith((b"\n", b"\r")):
                self._partial += line
                self._partial_s = arrival_s
                break
            if self._partial:
                line = bytes(self._partial) + line
                self._partial.clear()
            yield from self._take(line.rstrip(b"\r\n"), arrival_s)
        self.between_events = not (self._partial or self._lines or self._after_cr or self._is_error)

    def flush(self) -> Iterator[StreamEvent]:
        if self._partial:
            yield from self._take(bytes(self._partial), self._partial_s)
        yield from self._dispatch(self._line_s)

    def _take(self, line: bytes, arrival_s: float) -> Iterator[StreamEvent]:
        line = line.removeprefix(b"\xef\xbb\xbf")
        if not line:
            yield from self._dispatch(arrival_s)
        elif line.startswith(b"event:"):
            self._is_error = line[6:].strip() == b"error"
        elif not line.startswith(_SILENT_FIELDS):
            # Some servers leave out the blank line between events.
            if 0 < len(self._lines) <= _MAX_LINES_PARSED_EARLY and parse(b"\n".join(self._lines)):
                yield from self._dispatch(self._line_s)
            # A line that is no field is kept too: it may be a bare JSON error, or a page.
            self._lines.append(line.removeprefix(b"data:"))
            self._line_s = arrival_s

    def _dispatch(self, arrival_s: float) -> Iterator[StreamEvent]:
        data, is_error = b"\n".join(self._lines).strip(), self._is_error
        self._lines, self._is_error = [], False
        if data:
            yield data, arrival_s, is_error
