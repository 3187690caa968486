"""The /generate route of vLLM 0.6 and Llumnix. Each frame repeats the prompt and all the output."""

from typing import Any

from perfci.suite.workload import Workload
from workers.load.protocols.stream import Stream, garbled, parse, reported_error
from workers.load.records import Request


class GenerateStream(Stream):
    route = "/generate"
    names_a_model = marks_its_end = False

    def __init__(self, request: Request, workload: Workload) -> None:
        super().__init__(request, workload)
        self._partial = bytearray()
        self._partial_s = 0.0
        self._prompt = self._so_far = self._whole_prompt()

    def _own_fields(self, model: str | None) -> dict[str, Any]:
        # Any field that is not a sampling parameter, `model` included, gives a 500.
        return {"prompt": self._prompt, "stream": True, "temperature": 0, "ignore_eos": True}

    def text(self) -> str:
        # A frame may correct the end of the one before it, so only the last is right.
        return self._so_far.removeprefix(self._prompt).encode(errors="replace").decode()

    def feed(self, data: bytes, arrival_s: float) -> None:
        # Frames end in NUL, or from vLLM 0.7 in a newline; JSON strings hold neither.
        *frames, rest = data.replace(b"\n", b"\0").split(b"\0")
        if frames and self._partial:
            frames[0] = bytes(self._partial) + frames[0]
            self._partial.clear()
        for frame in frames:
            self._take(frame, arrival_s)
        if rest:
            self._partial += rest
            self._partial_s = arrival_s

    def _flush(self) -> None:
        self._take(bytes(self._partial), self._partial_s)

    def _take(self, frame: bytes, arrival_s: float) -> None:
        if not frame or frame.isspace():
            return
        message = parse(frame)
        if not isinstance(message, dict):
            raise garbled(frame)
        text = message.get("text")
        if message.get("error") or text is None:
            raise reported_error(message)
        if isinstance(text, list) and text:
            text = text[0]
        if not isinstance(text, str):
            raise garbled(frame)
        known = len(self._so_far)
        continues = len(text) >= known and text.startswith(self._so_far[:16])
        self._texts.append(text[known:] if continues else text)
        self.arrivals_s.append(arrival_s)
        self._so_far = text
