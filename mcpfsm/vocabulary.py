"""The protocol's fixed words: sides, revisions, `_meta` keys, log levels and error codes."""

from .core.vocabulary import *  # noqa: F403
