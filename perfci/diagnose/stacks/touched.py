"""Which functions a commit's diff changed."""

import ast
import re
import warnings
from collections.abc import Callable
from functools import cache

from perfci.diagnose.frames import Frame

ReadFile = Callable[[str], str | None]

_FILE = re.compile(r'^\+\+\+ "?(?:b/)?(.+?)"?\t?$', re.MULTILINE)
_HUNK = re.compile(r"^@@ -\S+ \+(\d{1,9})(?:,(\d{1,9}))? @@", re.MULTILINE)
_DEFINITION = re.compile(r"^(?:\+|@@ .*? @@ )[ \t]*(?:async +)?def +(\w+)", re.MULTILINE)


def touched_test(diff: str, read_at_head: ReadFile | None) -> Callable[[Frame], bool]:
    """Return a test for changed functions. Without the files, only the diff's names count."""
    parts = _FILE.split(diff)
    patches = dict(zip(parts[1::2], parts[2::2], strict=True))

    @cache
    def names_in(path: str) -> set[str]:
        source = read_at_head(path) if read_at_head else None
        found = _changed_functions(source, patches[path]) if source else None
        return set(_DEFINITION.findall(patches[path])) if found is None else found

    @cache
    def touched(frame: Frame) -> bool:
        paths = (path for path in patches if _same_file(path, frame.file))
        return any(frame.name in names_in(path) for path in paths)

    return touched


def _same_file(in_repository: str, in_profile: str) -> bool:
    shorter, longer = sorted((f"/{in_repository}", f"/{in_profile}"), key=len)
    return longer.endswith(shorter)


def _changed_functions(source: str, patch: str) -> set[str] | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    # A hunk that only deletes names the line before the deletion.
    hunks = [(int(at), int(at) + max(1, int(n or 1)) - 1) for at, n in _HUNK.findall(patch)]
    return {
        node.name
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and any(first <= (node.end_lineno or 0) and last >= node.lineno for first, last in hunks)
    }
