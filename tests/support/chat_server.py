"""A chat server with a fault for each standard workload, chosen by a JSON file in its checkout.

Usage: chat_server.py PORT [SETTINGS.json]

slow_when     A word in the request, for which each token takes `slow_ms` and `spin` more sums.
refuses       Words in the request for which it answers 400.
dies_on       A word in the request on which it exits.
context       The most words that a request and its answer may hold.
leak_kib      Kept for each request. leak_dropped_kib is kept for each stream that is dropped.
max_streams   Further requests wait.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

settings = json.loads(Path(sys.argv[2] if len(sys.argv) > 2 else "speed.json").read_text())
kept = []


def planted_work(rounds):
    total = 0
    for number in range(rounds):
        total += number * number
    return total


def length_of(request):
    return request.get("max_tokens") or request["max_completion_tokens"]


def refusal(path, text, request):
    if path != "/v1/chat/completions":
        return 404, "no such route"
    if any(word in text for word in settings.get("refuses", ["image_url"])):
        return 400, "this model cannot do that"
    if len(text.split()) + length_of(request) > settings.get("context", 8192):
        return 400, "the request is longer than the context length"
    return None


async def stream(writer, text, request):
    tokens, tpot_s = length_of(request) * request.get("n", 1), settings.get("tpot_ms", 2) / 1000
    is_slow = settings.get("slow_when", "\0") in text
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
    for index in range(tokens):
        await asyncio.sleep(tpot_s + is_slow * settings.get("slow_ms", 0) / 1000)
        planted_work(is_slow * settings.get("spin", 0))
        finish_reason = "length" if index == tokens - 1 else None
        choice = {"index": 0, "delta": {"content": " word"}, "finish_reason": finish_reason}
        writer.write(b"data: %b\n\n" % json.dumps({"choices": [choice]}).encode())
        await writer.drain()
    usage = json.dumps({"choices": [], "usage": {"completion_tokens": tokens}})
    writer.write(b"data: %b\n\ndata: [DONE]\n\n" % usage.encode())


async def serve(reader, writer):
    try:
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        if head.startswith("GET"):
            # Routers ask an engine about itself before they use it.
            status = 404 if "metrics" in head.split()[1] else 200
            about = b'{"model_path": "m", "served_model_name": "m", "data": [{"id": "m"}]}'
            writer.write(b"HTTP/1.1 %d OK\r\nConnection: close\r\n\r\n%b" % (status, about))
            return
        length = int(head.lower().partition("content-length:")[2].split()[0])
        text = (await reader.readexactly(length)).decode()
        request = json.loads(text)
        if settings.get("dies_on", "\0") in text:
            os._exit(7)
        if refused := refusal(head.split()[1], text, request):
            writer.write(b"HTTP/1.1 %d No\r\n\r\n%b" % (refused[0], refused[1].encode()))
            return
        kept.append(os.urandom(1024) * settings.get("leak_kib", 0))
        async with slots:
            await stream(writer, text, request)
    except (OSError, asyncio.IncompleteReadError):
        kept.append(os.urandom(1024) * settings.get("leak_dropped_kib", 0))
    finally:
        writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", int(sys.argv[1]), backlog=2048)
    print("chat server starting", flush=True)
    await server.serve_forever()


slots = asyncio.Semaphore(settings.get("max_streams", 300))
asyncio.run(main())
