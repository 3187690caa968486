"""Maintainers add accounts and set their roles."""

from typing import get_args

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from dashboard.actions.people import NewUser, Role, UserChange, add_user, change_user, role_of
from dashboard.models import User
from dashboard.views.forms import edited, validated
from dashboard.views.guards import for_maintainers
from dashboard.views.refusals import asked, reported
from perfci.errors import BadInput


@require_http_methods(["GET", "HEAD", "POST"])
@for_maintainers
def people(request: HttpRequest) -> HttpResponse:
    error = None
    if request.method == "POST":
        try:
            user = add_user(**asked(NewUser, request.POST).model_dump())
        except BadInput as refused:
            error = refused
        else:
            messages.success(request, f"Added {user.username}.")
            return redirect("/people/")
    context = {
        "people": [(each, role_of(each)) for each in User.objects.order_by("username")],
        "roles": get_args(Role),
        "error": error,
    }
    return render(request, "accounts/people.html", context, status=400 if error else 200)


@require_POST
@for_maintainers
def change_person(request: HttpRequest, pk: int) -> HttpResponse:
    with reported(request), transaction.atomic():
        user = get_object_or_404(User.objects.select_for_update(), pk=pk)
        fields = {
            "role": edited(request.POST, "role", role_of(user), f"the role of {user.username}"),
            "email": edited(request.POST, "email", user.email, f"the address of {user.username}"),
        }
        given = validated(UserChange, fields)
        change_user(user, given.role, given.email)
        messages.success(request, f"Saved {user.username}.")
    has_stepped_down = not User.objects.filter(
        pk__in=[request.user.pk], is_maintainer=True
    ).exists()
    return redirect("/" if has_stepped_down else "/people/")
