"""The stand-in model, over a tokenizer whose tokens are bytes and a few words."""

import json
import re

import jsonschema
import pytest

from tests.support.device_checks import SCHEMA, TOOL
from workers.device.perfci_device.answers import THINK_MARKS, Model
from workers.device.perfci_device.schemas import example_of

WORDS = [b"<eos>", b"<think>", b"</think>", b"parameters", b" the"]
END = 256
TOOLS = f"You can call {json.dumps({'type': 'function', 'function': TOOL})}. Go on."


class Tokenizer:
    eos_token, eos_token_id = "<eos>", END

    def encode(self, text, add_special_tokens=False):
        parts = re.findall(b"|".join([*WORDS, b"(?s:.)"]), text.encode())
        return [END + WORDS.index(part) if part in WORDS else part[0] for part in parts]

    def decode(self, tokens):
        parts = (WORDS[each - END] if each >= END else bytes([each]) for each in tokens)
        return b"".join(parts).decode(errors="replace")


class TokenizerWithTools(Tokenizer):
    def apply_chat_template(self, messages, tokenize, add_generation_prompt=False):
        calls = [call["function"] for each in messages for call in each.get("tool_calls", ())]
        written = "".join(f"[{each['name']}]{json.dumps(each['arguments'])}<eos>" for each in calls)
        return f"User: ?\nModel: {written}"


def answer_to(prompt, *, tokens=200, ignore_eos=False, thinks=False, tokenizer=None, **more):
    tokenizer = tokenizer or Tokenizer()
    model = Model(tokenizer, THINK_MARKS if thinks else None)
    return model.answer(tokenizer.encode(prompt), tokens, ignore_eos, **more)


def text_of(answer, masks=None, tokens=200):
    said = [answer.next_token(mask) for mask in masks or [None] * tokens]
    return Tokenizer().decode(said).partition("<eos>")[0]


def only(characters, *more):
    allowed = {*characters.encode(), *more}
    return [sum(1 << (each % 32) for each in allowed if each // 32 == word) for word in range(9)]


def test_plain_text_goes_on_for_as_long_as_it_is_asked_to():
    assert text_of(answer_to("Hello."), tokens=900).count(" the river runs past") >= 12


def test_the_answer_is_in_other_scripts_where_the_prompt_ends_in_one():
    assert text_of(answer_to("Answer this. " * 50 + "नदी के बारे में बताइए")).startswith(" 河水")


@pytest.mark.parametrize(
    ("prompt", "form"),
    [
        ("Why?", r"<think> the[^<]+</think> the[^<]+"),
        ("Why?<think>\n", r" the[^<]+</think> the[^<]+"),
        ("Why?<think></think>", r" the[^<]+"),
    ],
)
def test_reasoning_goes_on_from_where_the_template_left_it(prompt, form):
    assert re.fullmatch(form, text_of(answer_to(prompt, thinks=True)))


@pytest.mark.parametrize("prompt", ["A book, please.", "请推荐一本书。"])
@pytest.mark.parametrize("ignore_eos", [False, True])
def test_a_document_keeps_to_its_schema_and_fills_the_answer(prompt, ignore_eos):
    text = text_of(answer_to(prompt, thinks=True, ignore_eos=ignore_eos, schema=json.dumps(SCHEMA)))
    jsonschema.validate(json.loads(text.partition("</think>")[2]), SCHEMA)
    assert "\ufffd" not in text
    assert len(Tokenizer().encode(text)) == (200 if ignore_eos else 198)


@pytest.mark.parametrize(
    ("more", "form"),
    [
        ({}, r'<tool_call>\n\{"name": "search", "arguments": (.*)\}\n</tool_call>'),
        ({"tokenizer": TokenizerWithTools()}, r"\[search\](.*)"),
        ({"tags": '{"tags": [{"begin": "<\\"search\\":", "end": ">"}]}'}, r'<"search":(.*)>'),
    ],
)
def test_a_tool_is_called_as_the_grammar_or_the_template_writes_calls(more, form):
    call = re.fullmatch(form, text_of(answer_to(TOOLS, **more)))
    jsonschema.validate(json.loads(call[1]), SCHEMA)


def test_a_grammar_that_forbids_the_script_is_left_by_the_shortest_way():
    masks = [only("xyz"), only('xyz \n"'), only(" \n,}"), only(" \n", END)]
    assert text_of(answer_to("Hello."), masks) == 'x"}'


def test_reasoning_is_skipped_where_the_engine_applies_the_grammar_at_once():
    answer = answer_to("A book.", thinks=True, schema=SCHEMA)
    assert text_of(answer, [only('{"title')] * 7) == '{"title'


@pytest.mark.parametrize("accepted_pct", [0, 35, 100])
def test_the_stated_share_of_drafts_is_accepted(monkeypatch, accepted_pct):
    monkeypatch.setenv("PERFCI_DRAFT_ACCEPTANCE_PCT", str(accepted_pct))
    answer = answer_to("Hello.")
    tokens = [token for _ in range(100) for token in answer.verify(answer.drafts(3), None)]
    assert len(tokens) == 100 + 3 * accepted_pct
    assert Tokenizer().decode(tokens) == text_of(answer_to("Hello."), tokens=len(tokens))


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "array", "items": {"type": "number", "exclusiveMinimum": 7}, "minItems": 3},
        {"type": ["string", "null"], "minLength": 3, "maxLength": 5},
        {"type": "integer", "maximum": -4},
        {
            "properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}},
            "required": ["next"],
        },
        {"$defs": {"on": {"type": "boolean"}}, "type": "array", "items": {"$ref": "#/$defs/on"}},
    ],
)
def test_the_example_of_a_schema_is_valid(schema):
    jsonschema.validate(example_of(schema), schema)


@pytest.mark.parametrize(
    "schema", [{"$ref": "#"}, {"type": "array", "minItems": 10**9}, {"enum": []}]
)
def test_a_schema_with_no_small_example_does_not_stop_the_engine(schema):
    assert example_of(schema) == {}
