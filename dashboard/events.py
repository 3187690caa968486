"""Signals sent inside the transaction of what they report, so a receiver's rows commit with it.

A receiver writes rows, such as the outbox's, and calls nothing outside. List its module in apps.py.
"""

from django.dispatch import Signal

# With `run`. A run that loses its lease starts again, but it ends once: done, failed or cancelled.
run_started = Signal()
run_ended = Signal()
# With `alert`. It opens once its causes are known, or could not be found.
alert_opened = Signal()
alert_resolved = Signal()
# It had resolved, and fresh trials have confirmed it since.
alert_reopened = Signal()
