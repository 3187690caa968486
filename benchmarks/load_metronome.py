"""A completions server that does nothing but keep time, light enough for 1,000 streams a core."""

import argparse
import asyncio
import heapq
import json
import re
import time
from statistics import fmean

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
TOKEN = b'data: {"object": "text_completion", "choices": [{"index": 0, "text": " word"}]}\n\n'


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


class Metronome:
    def __init__(self, ttft_s: float, tpot_s: float) -> None:
        self.ttft_s, self.tpot_s = ttft_s, tpot_s
        self.requests = self.peak_concurrency = 0
        self.ttfts_ms: list[float] = []
        self.tpots_ms: list[float] = []
        # For each stream: when its next token is due, its number, tokens sent and asked for, when
        # the first one left, and where to write.
        self.due: list[tuple[float, int, int, int, float, asyncio.StreamWriter]] = []

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                if not (length := re.search(rb"(?i)content-length: (\d+)", head)):
                    writer.write(HEAD + chunk(self.truth()) + chunk(b""))
                    continue
                asked = json.loads(await reader.readexactly(int(length[1])))["max_tokens"]
                self.requests += 1
                first_s = time.monotonic() + self.ttft_s
                heapq.heappush(self.due, (first_s, self.requests, 0, asked, 0.0, writer))
                self.peak_concurrency = max(self.peak_concurrency, len(self.due))
                writer.write(HEAD)
        except (EOFError, ConnectionError):
            writer.close()

    def truth(self) -> bytes:
        counts = {"requests": self.requests, "peak_concurrency": self.peak_concurrency}
        means = {
            "ttft_mean_ms": fmean(self.ttfts_ms or [0]),
            "tpot_mean_ms": fmean(self.tpots_ms or [0]),
        }
        return json.dumps(counts | means).encode()

    async def tick(self) -> None:
        token = chunk(TOKEN)
        while True:
            await asyncio.sleep(0.001)
            tick_s = time.monotonic()
            while self.due and self.due[0][0] <= tick_s:
                due_s, number, sent, asked, first_s, writer = heapq.heappop(self.due)
                now_s = time.monotonic()
                writer.write(token)
                if not sent:
                    self.ttfts_ms.append(1000 * (self.ttft_s + now_s - due_s))
                if sent + 1 < asked:
                    stream = (number, sent + 1, asked, first_s or now_s, writer)
                    heapq.heappush(self.due, (due_s + self.tpot_s, *stream))
                else:
                    if sent:
                        self.tpots_ms.append(1000 * (now_s - first_s) / sent)
                    writer.write(chunk(b"data: [DONE]\n\n") + chunk(b""))


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--ttft-ms", type=float, default=100)
    parser.add_argument("--tpot-ms", type=float, default=20)
    options = parser.parse_args()
    metronome = Metronome(options.ttft_ms / 1000, options.tpot_ms / 1000)
    server = await asyncio.start_server(metronome.serve, "127.0.0.1", options.port, backlog=4096)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await metronome.tick()


if __name__ == "__main__":
    asyncio.run(main())
