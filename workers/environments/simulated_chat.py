"""`perfci/simulated-chat`: a model for the simulated device, with all that parsers look for.

It has no weights. Its tokenizer is a small open model's, with unused special tokens renamed to the
marks of reasoning and of tool calls, and it holds 40,960 tokens.
"""

import json
from pathlib import Path

NAME = "perfci/simulated-chat"
TOKENIZER_SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"

_RENAMED = {
    "<repo_name>": "<think>",
    "<reponame>": "</think>",
    "<file_sep>": "<tool_call>",
    "<filename>": "</tool_call>",
}
_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "bos_token_id": 1,
    "eos_token_id": 2,
    "hidden_size": 512,
    "intermediate_size": 1536,
    "max_position_embeddings": 40960,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "num_hidden_layers": 8,
    "torch_dtype": "bfloat16",
    "vocab_size": 49152,
}
_CHAT_TEMPLATE = r"""
{%- if tools %}
  {{- '<|im_start|>system\nYou can call these tools:\n' }}
  {%- for tool in tools %}{{ tool | tojson }}{{ '\n' }}{% endfor %}
  {{- '<|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\n' + (message.content or '') }}
  {%- for call in message.tool_calls or [] %}
    {{- '<tool_call>\n{"name": ' }}{{ call.function.name | tojson }}
    {{- ', "arguments": ' }}{{ call.function.arguments | tojson }}{{ '}\n</tool_call>' }}
  {%- endfor %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n' }}
  {%- if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}
{%- endif %}
""".strip()
_TOKENIZER_CONFIG = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "bos_token": "<|im_start|>",
    "eos_token": "<|im_end|>",
    "pad_token": "<|endoftext|>",
    "model_max_length": _CONFIG["max_position_embeddings"],
    "clean_up_tokenization_spaces": False,
    "chat_template": _CHAT_TEMPLATE,
}


def write_to_hub_cache(source_tokenizer: Path, cache: Path) -> Path:
    """Lay the model out as the hub's client would, so that offline engines find it by name."""
    repository, revision = cache / f"models--{NAME.replace('/', '--')}", "0" * 40
    (repository / "refs").mkdir(parents=True, exist_ok=True)
    (repository / "refs" / "main").write_text(revision)
    return write_to(source_tokenizer, repository / "snapshots" / revision)


def write_to(source_tokenizer: Path, folder: Path) -> Path:
    tokenizer = json.loads(source_tokenizer.read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    for token in tokenizer["added_tokens"]:
        if mark := _RENAMED.get(token["content"]):
            vocabulary[mark] = vocabulary.pop(token["content"])
            # A detokenizer drops special tokens before any parser sees them.
            token |= {"content": mark, "special": False}
    files = {"config": _CONFIG, "tokenizer": tokenizer, "tokenizer_config": _TOKENIZER_CONFIG}
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder
