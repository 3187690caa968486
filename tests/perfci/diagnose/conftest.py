from itertools import count

import pytest

from perfci.diagnose.evidence import Evidence
from tests.support.profiles import folded


@pytest.fixture
def profiled(tmp_path):
    numbers = count()

    def evidence(stacks, *, times=1, folder="", line=7, **rest):
        path = tmp_path / f"{next(numbers)}.folded"
        path.write_text(folded(stacks, times=times, folder=folder, line=line))
        return Evidence(stacks=[path], **rest)

    return evidence
