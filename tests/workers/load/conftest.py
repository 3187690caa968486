import json

import pytest


@pytest.fixture
def tokenizer_file(tmp_path):
    """Writes a byte-pair tokenizer that knows these words, and adds a start token to prompts."""

    def write(words):
        vocabulary = {
            piece: id for id, piece in enumerate(["<s>", "▁", *"abcdefghijklmnopqrstuvwxyz"])
        }
        merges = []
        for word in words:
            for end in range(1, len(word) + 1):
                if f"▁{word[:end]}" not in vocabulary:
                    vocabulary[f"▁{word[:end]}"] = len(vocabulary)
                    merges.append([f"▁{word[: end - 1]}", word[end - 1]])
        start, text = (
            {"SpecialToken": {"id": "<s>", "type_id": 0}},
            {"Sequence": {"id": "A", "type_id": 0}},
        )
        description = {
            "version": "1.0",
            "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
            "pre_tokenizer": {
                "type": "Metaspace",
                "replacement": "▁",
                "prepend_scheme": "first",
                "split": True,
            },
            "post_processor": {
                "type": "TemplateProcessing",
                "single": [start, text],
                "pair": [start, text, {"Sequence": {"id": "B", "type_id": 0}}],
                "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
            },
        }
        path = tmp_path / "tokenizer.json"
        path.write_text(json.dumps(description))
        return path

    return write


@pytest.fixture
def ignoring_stalls(monkeypatch):
    """A stall of the host would pass for a proxy that buffers, or for a client that lags."""
    monkeypatch.setattr("workers.load.summary._was_held_back", lambda *_: False)
    monkeypatch.setattr("workers.load.summary._client_limit", lambda *_: None)
