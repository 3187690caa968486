"""Forms that two people may have open at once, and the question before what cannot be undone."""

from collections.abc import Mapping, Sequence

from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render

from dashboard.views.refusals import Asked, asked
from perfci.errors import BadInput


def edited(form: QueryDict, field: str, stored: str, label: str) -> str | None:
    """The field's value if it was edited, and else None, so that it undoes nobody's change.

    A form carries what each field held when it was opened, as `was_FIELD`.
    """
    sent, was = form.get(field), form.get(f"was_{field}", stored)
    if sent is None or sent == was:
        return None
    if stored not in (was, sent):
        now = f'to "{stored}"' if stored else "to nothing"
        raise BadInput(
            f"someone else changed {label} {now} while this page was open. "
            "If yours should stand, save it again."
        )
    return sent


def validated(shape: type[Asked], fields: Mapping[str, str | None]) -> Asked:
    """Like `asked`, but a field that was emptied counts as given."""
    filled = QueryDict(mutable=True)
    filled.update({name: value for name, value in fields.items() if value})
    emptied = {name: value for name, value in fields.items() if value == ""}
    return asked(shape, filled).model_copy(update=emptied)


def confirmation(
    request: HttpRequest, question: str, consequences: Sequence[str], button: str, back: str
) -> HttpResponse:
    """A page whose button posts to its own address."""
    context = {"question": question, "consequences": consequences, "button": button, "back": back}
    return render(request, "confirm.html", context)
