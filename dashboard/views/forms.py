"""Forms that two people may have open at once, and the page that confirms a final action."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render

from dashboard.views.refusals import Asked, asked
from perfci.errors import BadInput
from perfci.wording.phrases import listed


@dataclass(frozen=True)
class Edit:
    """A form that was sent, and what is stored now for each of its fields.

    A form carries what each field held when it was opened, as `was_FIELD`. Only the fields that
    differ from that are saved, so that a stale form undoes nobody's change.
    """

    sent: Mapping[str, Any]
    stored: Mapping[str, str]

    @property
    def edited(self) -> dict[str, str]:
        return {
            name: self.sent[name]
            for name in self.stored
            if self.sent.get(name) not in (None, self._opened_with(name))
        }

    @property
    def shown(self) -> dict[str, str]:
        """The values for the form after a refusal: every edit is kept, and the rest is current."""
        return {**self.stored, **self.edited}

    def read(self, shape: type[Asked], labels: Mapping[str, str], **more: str) -> Asked:
        """Return the edits, or name every field that someone else has changed meanwhile."""
        theirs = [
            f'{labels[name]} to "{self.stored[name]}"'.replace('to ""', "to nothing")
            for name, value in self.edited.items()
            if self.stored[name] not in (self._opened_with(name), value)
        ]
        if theirs:
            raise BadInput(
                f"someone else changed {listed(theirs)} while this page was open. "
                "If yours should stand, save it again."
            )
        fields = QueryDict(mutable=True)
        fields.update({**self.edited, **more})
        emptied = {name: value for name, value in self.edited.items() if not value}
        return asked(shape, fields).model_copy(update=emptied)

    def _opened_with(self, name: str) -> str:
        return str(self.sent.get(f"was_{name}", self.stored[name]))


def confirmation(
    request: HttpRequest, question: str, consequences: Sequence[str], button: str, back: str
) -> HttpResponse:
    """Ask the question on a page whose button posts to its own address."""
    context = {"question": question, "consequences": consequences, "button": button, "back": back}
    return render(request, "confirm.html", context)
