"""The base class of the store's rows. Each subclass is in the package that uses its table."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Row:
    """One row of the table `table`, with a field for each column.

    A value that is not a string, an integer, bytes or None is stored as JSON.
    """

    table: ClassVar[str]
    key_columns: ClassVar[tuple[str, ...]] = ("turn",)  # The table's primary key.

    turn: str  # The id of the turn to which the row belongs.

    @property
    def key(self) -> tuple[str, ...]:
        """The table's name and the primary key's values, which together identify the row."""
        key_values = [getattr(self, column) for column in self.key_columns]
        return (self.table, *key_values)

    @property
    def size(self) -> int:
        """Roughly how many characters the row holds in memory."""
        return sum(len(value) for value in vars(self).values() if isinstance(value, str | bytes))
