"""What is refused from a request's headers alone, before anything reads its body."""

from django.conf import settings
from django.http import HttpRequest

from dashboard.models import Token
from dashboard.views.guards import token_of
from perfci.formats.reader import MAX_BYTES

# Of a form with files. Django would write any size to disk before a view could look at it.
MAX_UPLOAD_BYTES = MAX_BYTES + 2**20
MAX_VISITOR_UPLOAD_BYTES = 2**16


def fault_of(request: HttpRequest) -> tuple[int, str] | None:
    """Return the status and the remedy, if the request must be refused."""
    if "\0" in request.path or any(nul in _query_of(request) for nul in ("%00", "\0")):
        return 400, "The address holds a NUL character. Remove it."
    if request.path.startswith("/webhooks/"):
        # It reads its own body, chunked or not, within GitHub's limit.
        return None
    length = request.headers.get("Content-Length", "")
    if not length and "Transfer-Encoding" in request.headers:
        # Django would take it for an empty body.
        return 411, "Send a Content-Length: a chunked body is not read."
    size_bytes = int(length[:20]) if length.isdecimal() else 0
    if request.content_type == "multipart/form-data" and request.method == "POST":
        if size_bytes > MAX_VISITOR_UPLOAD_BYTES and not _may_upload(request):
            return 413, "Only a maintainer, or a token whose scope is full, may upload that much."
        if size_bytes > MAX_UPLOAD_BYTES:
            return 413, f"One upload takes {MAX_BYTES // 2**20} MiB. Send these files in parts."
    elif size_bytes > _most_bytes() and not _is_a_workers_file(request):
        return 413, f"A request's body may be {_most_bytes() // 2**20} MiB at most."
    return None


def _query_of(request: HttpRequest) -> str:
    return str(request.META.get("QUERY_STRING", ""))


def _most_bytes() -> int:
    return settings.DATA_UPLOAD_MAX_MEMORY_SIZE


def _is_a_workers_file(request: HttpRequest) -> bool:
    """Its route streams it to disk, within a limit of its own."""
    return request.method == "PUT" and "/files/" in request.path


def _may_upload(request: HttpRequest) -> bool:
    token = token_of(request)
    return (
        token.allows(Token.Scope.FULL) if token else getattr(request.user, "is_maintainer", False)
    )
