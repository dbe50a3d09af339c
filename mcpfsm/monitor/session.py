"""What the records have shown of one session. The rows read it, and the judges write it."""

from typing import Literal, TypeAlias

from attrs import Factory, define, field

from ..core.connection import ConnectionState
from ..core.observer import Observer
from ..core.rules.base import Rule
from ..core.vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    MODERN_VERSIONS,
    SERVER,
    VERSIONS,
    Json,
    Side,
)
from .changes import Changes
from .details import Exit
from .lists import Lists
from .pages import Pages
from .requests import SeenRequest, SeenRequests
from .run import Complaint, SeenRun
from .schemas import OutputSchemas
from .tasks import Tasks

#: How far the handshake has come: "agreed" is between its result and `initialized`.
Stage: TypeAlias = Literal["unopened", "agreed", "ready"]


@define(eq=False)
class SeenSession:
    """One process on stdio. On HTTP, what follows an `initialize`, or all that follows none."""

    run: SeenRun
    observer: Observer
    #: How many sessions of its run came before it.
    number: int = 0
    #: Each side's own requests.
    requests: dict[Side, SeenRequests] = field()

    #: The params of the latest `initialize`, and the latest result of one.
    offer: Json | None = None
    agreement: Json | None = None
    #: The server's capabilities, once it has declared them in either era.
    declared: Json | None = None
    #: Whether the client's first request was of 2026-07-28.
    began_modern: bool | None = None
    #: The client has made requests in both eras, which a server need not allow.
    has_mixed_eras: bool = False
    pages: Pages = Factory(Pages)
    output_schemas: OutputSchemas = Factory(OutputSchemas)
    #: The sides that have closed their output.
    ended: set[Side] = Factory(set)

    # A verifier's recording alone has these.
    #: How the server ended, if it is the side under test.
    exit: Exit | None = None
    #: The step by which the verifier, as the server, ended this session.
    ended_by: int | None = None
    #: What stands for its `Mcp-Session-Id`.
    id: str | None = None
    #: The answered requests whose streams are still open, as an ordered set.
    unended: dict[SeenRequest, None] = Factory(dict)
    #: The request with which a GET was dropped, for as long as a new one is refused.
    refused_get: SeenRequest | None = None
    #: The rules that stand for what it was sent over HTTP with no cause of its own.
    broken_unprompted: set[Rule] = Factory(set)
    changes: Changes = field()
    lists: Lists = Factory(Lists)
    tasks: Tasks = Factory(Tasks)

    @requests.default
    def _no_requests(self) -> dict[Side, SeenRequests]:
        return {side: SeenRequests(self.run.setup is not None, self.run.is_http) for side in Side}

    @changes.default
    def _no_changes(self) -> Changes:
        return Changes(self.requests[CLIENT])

    @property
    def is_ready(self) -> bool:
        return self.observer.state is ConnectionState.READY and self.agreement is not None

    @property
    def stage(self) -> Stage:
        if self.is_ready:
            return "ready"
        may_be_unseen = self.observer.state is None and self.observer.version not in MODERN_VERSIONS
        return "agreed" if self.agreement is not None or may_be_unseen else "unopened"

    @property
    def agreed_version(self) -> str | None:
        """As the server named it, which need not be a revision that exists."""
        version = (self.agreement or {}).get("protocolVersion")
        return version if isinstance(version, str) else None

    @property
    def speaks_modern(self) -> bool:
        """Whether the server is known to, from other connections or else from this one."""
        if self.run.tested is SERVER:
            return self.run.known.speaks_modern
        return self.observer.version in MODERN_VERSIONS

    def judge(
        self,
        rule: Rule,
        complaint: Complaint | None,
        by: Side,
        about: SeenRequest | int | None = None,
        *,
        after_short_wait: bool = False,
    ) -> None:
        """As `SeenRun.judge`, in the revision in force. `about` is a request or a step."""
        if complaint is None:
            self.run.judged.add(rule)
            return
        revision = self.observer.version
        if isinstance(about, SeenRequest) and about.revision:
            revision = about.revision
        elif by is CLIENT:
            revision = self.agreed_version or revision
            revision = revision if revision in VERSIONS else HANDSHAKE_VERSIONS[-1]
        subject = about.step if isinstance(about, SeenRequest) else about
        self.run.judge(rule, complaint, by, revision, subject, after_short_wait=after_short_wait)
