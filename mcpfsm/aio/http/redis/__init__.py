"""Sessions in Redis, so that any worker can serve any of them. `store.lua` says what is kept."""

from .store import RedisStore

__all__ = ["RedisStore"]
