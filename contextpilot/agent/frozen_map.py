"""A mapping that cannot change and, unlike `MappingProxyType`, can be pickled."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Self, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class FrozenMap(Mapping[K, V]):
    def __init__(self, items: Iterable[tuple[K, V]] = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: K) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"FrozenMap({self._items!r})"

    def with_item(self, key: K, value: V) -> Self:
        """A copy with the key set. A key that was there keeps its position."""
        return type(self)([*self._items.items(), (key, value)])

    def without(self, key: K) -> Self:
        return type(self)(item for item in self._items.items() if item[0] != key)
