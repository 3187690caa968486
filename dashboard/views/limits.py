"""What is refused from a request's headers alone, before anything reads its body."""

from django.conf import settings
from django.http import HttpRequest

from dashboard.models import Token
from dashboard.views.guards import token_of
from perfci.formats.reader import MAX_BYTES

# These limit forms with files, which Django would write to disk at any size before a view ran.
MAX_UPLOAD_BYTES = MAX_BYTES + 2**20
MAX_VISITOR_UPLOAD_BYTES = 2**16


def fault_of(request: HttpRequest) -> tuple[int, str] | None:
    """Return the status and the remedy, if the request must be refused."""
    query = request.META.get("QUERY_STRING", "")
    if "\0" in request.path or "\0" in query or "%00" in query:
        return 400, "The address holds a NUL character. Remove it."
    if request.path.startswith("/webhooks/"):
        # The webhook reads its own body, chunked or not, within GitHub's limit.
        return None
    length = request.headers.get("Content-Length", "")
    if not length and "Transfer-Encoding" in request.headers:
        # Django would take it for an empty body.
        return 411, "Send a Content-Length: a chunked body is not read."
    size_bytes = int(length[:20]) if length.isdecimal() else 0
    most_bytes = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    if request.content_type == "multipart/form-data" and request.method == "POST":
        if size_bytes > MAX_VISITOR_UPLOAD_BYTES and not _may_upload(request):
            return 413, "Only a maintainer, or a token whose scope is full, may upload that much."
        if size_bytes > MAX_UPLOAD_BYTES:
            return 413, f"One upload takes {MAX_BYTES // 2**20} MiB. Send these files in parts."
    elif size_bytes > most_bytes and not _is_a_workers_file(request):
        return 413, f"A request's body may be {most_bytes // 2**20} MiB at most."
    return None


def _is_a_workers_file(request: HttpRequest) -> bool:
    """A worker's file is streamed to disk, within a limit of its own."""
    return request.method == "PUT" and "/files/" in request.path


def _may_upload(request: HttpRequest) -> bool:
    token = token_of(request)
    return (
        token.allows(Token.Scope.FULL) if token else getattr(request.user, "is_maintainer", False)
    )
