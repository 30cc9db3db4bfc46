"""Where the extensions of the specializer keep their state."""

from __future__ import annotations

from typing import Any, TypeVar

T = TypeVar("T")


class Notes(dict[type, Any]):
    """One instance of each class that an extension asks for, in which it keeps what it needs to remember."""

    def of(self, cls: type[T]) -> T:
        if cls not in self:
            self[cls] = cls()
        return self[cls]  # type: ignore[no-any-return]
