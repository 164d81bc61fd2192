"""The base of every table's rows. Their classes belong to the packages that store them."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Row:
    """Each field is a column. One that is no plain value is stored as JSON."""

    table: ClassVar[str]
    key_columns: ClassVar[tuple[str, ...]] = ("turn",)

    turn: str

    @property
    def key(self) -> tuple[str, ...]:
        return self.table, *(getattr(self, column) for column in self.key_columns)

    @property
    def size(self) -> int:
        """Roughly how many characters the row holds in memory."""
        return sum(len(value) for value in vars(self).values() if isinstance(value, str | bytes))
