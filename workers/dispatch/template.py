"""The user's description of a job, with the number of GPUs left to fill in."""

from pathlib import Path

import jinja2
import jinja2.meta

from perfci.errors import BadInput

STARTERS = Path(__file__).with_name("starters")
MAX_TEMPLATE_BYTES = 2**18

_JINJA = jinja2.Environment(
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
    # Jinja's own "{#" would begin a comment in the shell's "${#array[@]}".
    comment_start_string="{{#",
    comment_end_string="#}}",
)


class JobTemplate:
    """The file is read for each job, so that an edit needs no restart."""

    def __init__(self, path: Path, *, asks_for_gpus: bool) -> None:
        self.path, self._asks_for_gpus = path, asks_for_gpus

    def edited_at_ns(self) -> int | None:
        try:
            return self.path.stat().st_mtime_ns
        except OSError:
            return None

    def render(self, *, gpus: int, run: int) -> str:
        text = self._read()
        try:
            used = jinja2.meta.find_undeclared_variables(_JINJA.parse(text))
            rendered = _JINJA.from_string(text).render(gpus=gpus, run=run)
        except jinja2.TemplateSyntaxError as error:
            raise BadInput(f"{self.path}, line {error.lineno}: {error.message}") from None
        except Exception as error:
            raise BadInput(
                f"{self.path}: {error}. A template may use {{{{ gpus }}}} and {{{{ run }}}}."
            ) from None
        if self._asks_for_gpus and "gpus" not in used:
            raise BadInput(
                f"{self.path} never uses {{{{ gpus }}}}, so its jobs would not get their runs' "
                "GPUs. Ask for that many as --print-template shows, or pass --max-gpus 0."
            )
        return rendered

    def _read(self) -> str:
        try:
            if not self.path.is_file() or self.path.stat().st_size > MAX_TEMPLATE_BYTES:
                raise BadInput(f"{self.path} is not a file of at most 256 KiB. Check --template.")
            return self.path.read_text(encoding="utf-8-sig")
        except OSError as error:
            raise BadInput(f"cannot read {self.path}: {error.strerror}.") from None
        except UnicodeError:
            raise BadInput(f"{self.path} is not UTF-8. Save it in that encoding.") from None
