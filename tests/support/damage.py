"""Strategies for what a parser may meet: anything at all, and a valid input with some harm done."""

import json
import re
from contextlib import contextmanager

from hypothesis import strategies as st

from perfci.errors import BadInput

_AWKWARD = [
    *("", " ", "\n", "\t", "\0", "\\", '"', "'", ",", ";", ":", "=", "#", "%", "@", "/", "..", "~"),
    *(
        "[",
        "]",
        "{",
        "}",
        "(",
        ")",
        "[]",
        "{}",
        "null",
        "true",
        "-",
        ".",
        "*",
        "\\u0000",
        "\\ud800",
    ),
    *("0", "-1", "0.0", "1e308", "-1e308", "1e999", "1e-320", "nan", "inf", "9" * 20, "9" * 5000),
    *("²", "٣", "ß", "İ", "\u2028", "\ufeff", "😀", "x" * 300, "x" * 5000, "[" * 2000),
]
_TOKEN = re.compile(r"\d+(?:\.\d+)?|\w+|.", re.DOTALL)

pieces = st.sampled_from(_AWKWARD) | st.text(max_size=4)
_scalars = (
    st.sampled_from([None, True, 0, -1, 1e308, -1e308, 5e-324, 10**30, 10**400, "\ud800", "\0"])
    | st.floats()
    | pieces
)
json_values = st.recursive(
    _scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(pieces, inner, max_size=3),
    max_leaves=4,
)


@st.composite
def damaged_text(draw, text):
    """With up to three words replaced, added to or dropped, lines moved, or its end cut off."""
    for _ in range(draw(st.integers(1, 3))):
        harm = draw(st.sampled_from(["word", "word", "number", "add", "line", "cut"]))
        parts = (text.splitlines(keepends=True) if harm == "line" else _TOKEN.findall(text)) or [""]
        numbers = [at for at, part in enumerate(parts) if part[:1].isdigit()]
        at = draw(st.sampled_from(numbers if harm == "number" and numbers else range(len(parts))))
        if harm == "cut":
            del parts[at:]
        elif harm == "line":
            parts[at] = draw(st.sampled_from(["", *parts]))
        else:
            parts[at] = draw(pieces) + parts[at] * (harm == "add")
        text = "".join(parts)
    return text


@st.composite
def damaged_value(draw, value):
    """A copy of a JSON value, with up to three parts replaced or dropped."""
    root = [json.loads(json.dumps(value))]
    for _ in range(draw(st.integers(1, 3))):
        holder, key = draw(st.sampled_from(list(_places(root))))
        if holder is not root and draw(st.integers(0, 3)) == 3:
            del holder[key]
        else:
            holder[key] = draw(json_values)
    return root[0]


def any_text(*valid):
    """Valid texts are damaged as text and, where they are JSON, as values too."""
    harmed = [damaged_text(text) for text in valid]
    for text in valid:
        try:
            harmed += [damaged_value(json.loads(text)).map(json.dumps)] * 2
        except ValueError:
            continue
    anything = st.text() | st.lists(pieces).map("".join) | json_values.map(json.dumps)
    # Not `|`, which would give `anything` three turns.
    return st.sampled_from([*harmed, *harmed, anything]).flatmap(lambda chosen: chosen)


def any_bytes(*valid):
    encodings = st.sampled_from(["utf-8"] * 6 + ["utf-16", "latin-1"])
    saved = st.builds(str.encode, any_text(*valid), encodings, st.just("replace"))
    return st.sampled_from([saved] * 9 + [st.binary()]).flatmap(lambda chosen: chosen)


@contextmanager
def or_refused(naming=""):
    """The block may end in a BadInput whose message holds `naming`, and in no other exception."""
    try:
        yield
    except BadInput as refusal:
        message = str(refusal)
    else:
        return
    assert naming in message


def _places(holder):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
