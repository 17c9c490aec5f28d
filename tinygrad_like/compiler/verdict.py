"""Whether a captured step can be replayed, and if not, why."""

from __future__ import annotations

from ..core.source import quoted, user_line


class NotCompilable(RuntimeError):
    """A step that was compiled with `fullgraph=True` cannot be replayed."""


class Verdict:
    """The first cause is the one that counts. With `strict`, finding one raises."""

    def __init__(self, name: str, strict: bool) -> None:
        self.name, self.strict = name, strict
        self.cause: str | None = None
        self.is_setting_up = False  # the call did something once only, so try again at the next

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

    def enforce(self) -> None:
        if self.strict and self.cause is not None:
            raise NotCompilable(f"compile: {self.name} cannot be one graph: {self.cause}")
