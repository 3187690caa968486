"""People and API tokens."""

import hashlib
import secrets
from datetime import timedelta
from typing import Literal

from django.contrib.auth.models import AbstractUser
from django.db import models
from django.utils import timezone
from django.utils.crypto import salted_hmac

from perfci.errors import BadInput

# This is Django's own salt, so that an account that was never disabled keeps Django's signature.
_SESSION_SALT = "django.contrib.auth.models.AbstractBaseUser.get_session_auth_hash"
# Recording every use would make every read a write.
_LAST_USE_PRECISION = timedelta(minutes=5)
# This is raw SQL, since every API call runs it, and the ORM takes longer to build than to run it.
_VALID_TOKEN = """
    SELECT t.* FROM dashboard_token t LEFT JOIN dashboard_user u ON u.id = t.user_id
    WHERE t.digest = %s AND t.revoked_at IS NULL AND (u.id IS NULL OR u.is_active)
"""


AccountRole = Literal["viewer", "maintainer", "disabled"]


class User(AbstractUser):
    # Everyone else is a viewer.
    is_maintainer = models.BooleanField(default=False)
    # Sessions and reset links are signed with this time, so disabling an account ends them all.
    disabled_at = models.DateTimeField(null=True, blank=True)

    @property
    def role(self) -> AccountRole:
        if not self.is_active:
            return "disabled"
        return "maintainer" if self.is_maintainer else "viewer"

    def _get_session_auth_hash(self, secret: str | None = None) -> str:
        """Django compares this with the session's copy on every request."""
        signed = f"{self.password}{self.disabled_at or ''}"
        return salted_hmac(_SESSION_SALT, signed, secret, algorithm="sha256").hexdigest()


class Token(models.Model):
    """Only a digest is stored. Secrets are long and random, so a fast hash is enough."""

    class Scope(models.TextChoices):
        FULL = "full"
        READ = "read"
        WORKER = "worker"

    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True)
    scope = models.CharField(max_length=16, choices=Scope)
    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="tokens")
    created_at = models.DateTimeField(default=timezone.now)
    last_used_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)

    @classmethod
    def issue(
        cls, name: str, scope: str = Scope.FULL, user: User | None = None, secret: str = ""
    ) -> str:
        """Store a new token and return its secret, which cannot be seen again."""
        if not (name.strip() and name.isprintable() and len(name) <= 100):
            raise BadInput("a token's name must be 1 to 100 printable characters.")
        return cls(name=name, scope=scope, user=user).rotate(secret)

    @classmethod
    def valid(cls) -> "models.QuerySet[Token]":
        """Return the tokens that are not revoked, newest first."""
        return cls.objects.filter(revoked_at=None).select_related("user").order_by("-id")

    @classmethod
    def matching(cls, secret: str) -> "Token | None":
        token: Token | None = next(iter(cls.objects.raw(_VALID_TOKEN, [_digest(secret)])), None)
        now = timezone.now()
        if token and (not token.last_used_at or now - token.last_used_at > _LAST_USE_PRECISION):
            cls.objects.filter(pk=token.pk).update(last_used_at=now)
        return token

    def has_secret(self, secret: str) -> bool:
        return self.digest == _digest(secret)

    def allows(self, scope: str) -> bool:
        return self.scope in (scope, self.Scope.FULL)

    def rotate(self, secret: str = "") -> str:
        secret = secret or f"perfci_{secrets.token_urlsafe(32)}"
        self.digest = _digest(secret)
        self.save()
        return secret

    def revoke(self) -> None:
        self.revoked_at = self.revoked_at or timezone.now()
        self.save(update_fields=["revoked_at"])


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
