"""Maintainers add accounts and set their roles."""

from collections.abc import Mapping
from typing import Any, get_args

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from dashboard.actions.people import NewUser, UserChange, add_user, change_user
from dashboard.models import User
from dashboard.models.accounts import AccountRole
from dashboard.views.forms import Edit
from dashboard.views.guards import for_maintainers
from dashboard.views.refusals import asked
from perfci.errors import BadInput


@require_http_methods(["GET", "HEAD", "POST"])
@for_maintainers
def people(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return _people_page(request)
    try:
        user = add_user(**asked(NewUser, request.POST).model_dump())
    except BadInput as error:
        return _people_page(request, error)
    messages.success(request, f"Added {user.username}.")
    return redirect("/people/")


@require_POST
@for_maintainers
def change_person(request: HttpRequest, pk: int) -> HttpResponse:
    try:
        with transaction.atomic():
            user = get_object_or_404(User.objects.select_for_update(), pk=pk)
            labels = {
                "role": f"the role of {user.username}",
                "email": f"the address of {user.username}",
            }
            given = _edit_of(user, request.POST).read(UserChange, labels)
            change_user(user, given.role, given.email)
    except BadInput as error:
        return _people_page(request, error, refused_pk=pk)
    messages.success(request, f"Saved {user.username}.")
    has_stepped_down = user == request.user and not user.is_maintainer
    return redirect("/" if has_stepped_down else "/people/")


def _people_page(
    request: HttpRequest, error: BadInput | None = None, refused_pk: int | None = None
) -> HttpResponse:
    """Show the error beside the account `refused_pk`, or else in the form that adds one."""
    context = {
        "people": [
            (each, _edit_of(each, request.POST if each.pk == refused_pk else {}))
            for each in User.objects.order_by("username")
        ],
        "roles": get_args(AccountRole),
        "error": error,
        "refused_pk": refused_pk,
        "new": {} if refused_pk else request.POST.dict(),
    }
    return render(request, "accounts/people.html", context, status=400 if error else 200)


def _edit_of(user: User, sent: Mapping[str, Any]) -> Edit:
    return Edit(sent, {"role": user.role, "email": user.email})
