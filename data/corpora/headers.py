"""The headers that a user gives for a corpus's columns, where a file does not use the publisher's."""

from collections.abc import Iterable, Mapping, Sequence

from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.tables.reader import Columns, Table, fold

REMEDY = "If it has another header, say which with --map {}=HEADER (in Python, `columns`)."


class Headers:
    """`usual` has each column's published headers. `given` names a column by our name for it, or by one of those."""

    def __init__(self, usual: Columns, given: Mapping[str, str] | None) -> None:
        self._usual = usual
        self._given: dict[str, str] = {}
        self._seen: set[str] = set()
        for key, header in (given or {}).items():
            names = [name for name in usual if fold(name) == fold(key)]
            if not names:
                names = [name for name, headers in usual.items() if fold(key) in map(fold, headers)]
            if not names:
                raise InputError(f"--map: no column {key} is read. {nearest(key, usual)}")
            self._given |= dict.fromkeys(names, header)

    def candidates(self, name: str) -> list[str]:
        """The headers to look for, the best first. An empty one says that there is no such column."""
        if name not in self._given:
            return list(self._usual[name])
        given = self._given[name]
        return [given, *self._usual[name]] if given else []

    def choose(self, name: str, header: Iterable[str]) -> list[str]:
        """The cells of a file's `header` that hold the column: the given one, or else every usual one."""
        present = {fold(cell): cell for cell in header}
        given = fold(self._given.get(name, ""))
        if given and given in present:
            return [present[given]]
        taken = {fold(other) for other in self._given.values()}
        wanted = dict.fromkeys(map(fold, self.candidates(name)))
        return [present[key] for key in wanted if key in present and key not in taken]

    def is_given(self, name: str) -> bool:
        return name in self._given

    def require(self, table: Table, missing: Sequence[str], prefix: str = "") -> None:
        """Stop if any required columns are `missing` from a table. Their names here start with `prefix`."""
        for name in missing:
            if name in table.found or not self.candidates(prefix + name):
                raise InputError(f"--map leaves {table.source} without a column for {name}, which is needed.")
        if missing:
            table.require(missing, REMEDY.format(prefix + missing[0]))

    def saw(self, header: Iterable[str]) -> None:
        self._seen.update(map(fold, header))

    def check_found(self) -> None:
        """Call it once `saw` has had every file's header: a mistyped header must not pass for an absent column."""
        for name, header in self._given.items():
            if header and fold(header) not in self._seen:
                raise InputError(f"--map gives the header {header} for {name}, but no file has such a column.")
