"""Errors that reach users as a message, and the exit statuses of every command."""

EXIT_OK = 0
EXIT_REGRESSION = 1
EXIT_BAD_INPUT = 2
EXIT_NO_VERDICT = 3


class PerfciError(Exception):
    """Something stopped the work. The message says what, where, and what to do."""

    exit_status = EXIT_NO_VERDICT


class BadInput(PerfciError):
    """A file, flag, repository or revision that the user must correct."""

    exit_status = EXIT_BAD_INPUT


class Conflict(BadInput):
    """The request would undo something else, so the user must confirm it. The API answers 409."""


class Cancelled(PerfciError):
    """The caller asked for the work to stop."""
