"""One stream class for each protocol: what to ask, and how to read the answer."""

from perfci.suite.workload import Protocol
from workers.load.protocols.generate import GenerateStream
from workers.load.protocols.named_events import AnthropicStream, ResponsesStream
from workers.load.protocols.openai import ChatStream, CompletionsStream
from workers.load.protocols.stream import Stream

STREAMS: dict[Protocol, type[Stream]] = {
    "openai-completions": CompletionsStream,
    "openai-chat": ChatStream,
    "openai-responses": ResponsesStream,
    "anthropic-messages": AnthropicStream,
    "generate": GenerateStream,
}
