"""The caches of fitted models and of scores, addressed by key."""

from dataclasses import dataclass, field
from pathlib import Path

from klrbench.io import archive
from klrbench.io.archive import State


@dataclass(frozen=True)
class DiskCache:
    """A cache with one `.npz` file per key in the directory `path`."""

    path: Path

    def has_key(self, key: str) -> bool:
        return self._get_path(key).is_file()

    def load(self, key: str) -> State | None:
        """Return the entry of `key`, or None if it is missing or corrupt."""
        return archive.load_state(self._get_path(key))

    def save(self, key: str, state: State) -> None:
        archive.save_state(self._get_path(key), state)

    def _get_path(self, key: str) -> Path:
        return self.path / f"{key}.npz"


@dataclass(frozen=True)
class InMemoryCache:
    """The cache of a remote job: `preloaded` is sent with the job, and `saved` is sent back."""

    preloaded: dict[str, State | None]
    saved: dict[str, State] = field(default_factory=dict)

    def load(self, key: str) -> State | None:
        """Return the cache entry of `key`, or None if it is missing."""
        return self.saved.get(key) or self.preloaded.get(key)

    def save(self, key: str, state: State) -> None:
        self.saved[key] = state


Cache = DiskCache | InMemoryCache
