from typing import Any

from django.db import migrations
from django.db.models import Q
from django.utils import timezone


def end_former_access(apps: Any, schema_editor: Any) -> None:
    """Earlier releases left demoted and disabled accounts their read tokens and sessions."""
    database, now = schema_editor.connection.alias, timezone.now()
    users = apps.get_model("dashboard", "User").objects.using(database)
    users.filter(is_active=False).update(disabled_at=now)
    former = users.filter(Q(is_active=False) | Q(is_maintainer=False))
    tokens = apps.get_model("dashboard", "Token").objects.using(database)
    tokens.filter(user__in=former, revoked_at=None).update(revoked_at=now)


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0017_mail_roles_and_disabled_accounts")]

    operations = [migrations.RunPython(end_former_access, migrations.RunPython.noop)]
