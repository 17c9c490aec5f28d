"""Whether a captured step can be replayed, and if not, why."""

from __future__ import annotations

from contextlib import ExitStack

from ..core.source import quoted, user_line


class NotCompilable(RuntimeError):
    """A step that was compiled with `fullgraph=True` cannot be replayed."""


class Verdict:
    """The first cause is the one that counts. With `strict`, finding one raises."""

    def __init__(self, name: str, strict: bool, may_put_off: bool = False) -> None:
        self.name, self.strict = name, strict
        self.may_put_off, self.is_put_off = may_put_off, False
        self.cause: str | None = None
        self.is_setting_up = False  # the call did something once only, so try again at the next
        self.while_open = ExitStack()  # what is of no use once there is a cause

    @property
    def is_open(self) -> bool:
        return self.cause is None

    def refuse(self, cause: str, place: str | None = None) -> None:
        """`place` is by default the user's line that is running."""
        if self.cause is None:
            self.note(cause, quoted(user_line()) if place is None else place)
            self.enforce()

    def note(self, cause: str, place: str) -> None:
        """Refuse, but raise nothing yet."""
        if self.cause is None:
            self.cause = f"{cause}\n  at {place}" if place else cause
            self.while_open.close()

    def put_off(self) -> None:
        """The call is likely to be setting up, so the rest of it is not worth taking notes of."""
        if self.may_put_off and self.cause is None:
            self.is_put_off = True
            self.note("it is setting up", "")

    def enforce(self) -> None:
        if self.strict and self.cause is not None:
            raise NotCompilable(f"compile: {self.name} cannot be one graph: {self.cause}")
