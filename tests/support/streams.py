"""Requests as a client would see them, from a server whose limits a test chooses."""

import heapq
import random

from perfci.diagnose.evidence import CompletedRequest


def closed_loop(concurrency=8, *, slots=None, ttft_s=0.05, stream_s=1.0, admit_s=0.0, seed=0):
    """64 requests. The server admits one in `admit_s`, and serves `slots` of them at once."""
    jitter = random.Random(seed)
    senders = [0.001 * number for number in range(concurrency)]
    free_at, admitted_s, requests = [0.0] * (slots or 1000), 0.0, []
    for _ in range(64):
        sent_s = heapq.heappop(senders)
        admitted_s = max(sent_s, admitted_s, heapq.heappop(free_at)) + admit_s
        first_s = admitted_s + ttft_s * jitter.uniform(0.95, 1.05)
        ended_s = first_s + stream_s * jitter.uniform(0.95, 1.05)
        requests.append(CompletedRequest(sent_s, first_s, ended_s, 51))
        heapq.heappush(free_at, ended_s)
        heapq.heappush(senders, ended_s + 0.001)
    return requests


def alike(ttft_ms, e2e_ms):
    """40 requests of 51 tokens, one after another."""
    starts_s = (number * e2e_ms / 1000 for number in range(40))
    return [CompletedRequest(at, at + ttft_ms / 1000, at + e2e_ms / 1000, 51) for at in starts_s]
