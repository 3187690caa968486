import shlex

import pytest

from perfci.wire.masking import Secrets
from perfci.wire.results import Command


def shown(line, **env):
    command = Secrets().masked_command(Command(argv=tuple(shlex.split(line)), env=env))
    return " ".join([*(f"{name}={value}" for name, value in command.env.items()), *command.argv])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("serve --api-key k --port 80", "serve --api-key *** --port 80"),
        ("serve --api-key a=b", "serve --api-key ***"),
        ("serve --hf_token=k", "serve --hf_token=***"),
        ("docker run -e HF_TOKEN=k image", "docker run -e HF_TOKEN=*** image"),
        (
            "sh -c 'A_SECRET=hunter2 serve --api-key hunter3'",
            "sh -c A_SECRET=*** serve --api-key ***",
        ),
        ("""serve --config '{"api_key": "hunter2"}'""", 'serve --config {"api_key": "***"}'),
        ("curl -H 'Authorization: Bearer hunter2'", "curl -H Authorization: Bearer ***"),
        ("serve --index https://me:p@ssword@host/simple", "serve --index https://***@host/simple"),
        (
            "serve --from=https://host/a?token=hunter2&b=1",
            "serve --from=https://host/a?token=***&b=1",
        ),
    ],
)
def test_a_secret_in_a_command_is_masked(line, expected):
    assert shown(line) == expected


def test_what_only_looks_like_one_is_kept():
    line = "serve --max-num-batched-tokens 131072 --tokenizer org/model --no-token --port 8000"

    assert shown(line, TOKENIZERS_PARALLELISM="false") == f"TOKENIZERS_PARALLELISM=false {line}"


def test_a_value_is_masked_wherever_it_turns_up_unless_it_is_short():
    secrets = Secrets()
    secrets.learn(["--api-key", "EMPTY"], {"HF_TOKEN": "hf_abcdef", "A": "http://u:p%40ss-word@h"})

    log = secrets.masked_bytes(b"\xff EMPTY queue; sent hf_abcdef, then p@ss-word")

    assert log == b"\xff EMPTY queue; sent ***, then ***"
