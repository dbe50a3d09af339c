"""A session's GET stream. `change_log` explains which earlier changes a new stream is owed."""

from __future__ import annotations  # Inner functions then cost no annotations per announcement.

from ...core.connection import ConnectionState
from ...core.methods import LISTEN_FILTERS, METHODS, RESOURCE_UPDATED, declares
from ...core.vocabulary import Json
from .change_log import Change
from .channel import Channel
from .exchange import Exchange
from .scheduler import Signal, Steps

#: How long a new stream waits for the previous stream's worker to store `told_until`.
_HANDOVER_SECONDS = 1.0
#: How many updates may wait for one refresh. Past this, the session's stream is ended.
_WAITING_UPDATES = 10_000


class StreamingChannel(Channel):
    """The part of a `LiveSession` that carries announcements to its client."""

    #: The session's `Session.id`, and its key in the store.
    key: str
    #: Set when the latest `LiveSession.refresh_soon` is over.
    _refreshed: Signal | None = None
    #: How many updates wait for a refresh.
    _waiting_updates = 0
    #: The open stream has been given the changes that were announced before it opened.
    _has_caught_up = False

    def begin_stream(self, stream: Exchange) -> None:
        self.end_stream()
        self.stream = stream
        stream.begin_stream()
        state = self.endpoint_state
        if self.is_closed or state.is_draining:
            self.end_stream()
        else:
            state.scheduler.start(self._announce_missed(stream, state.changes.position))

    def announce(
        self, method: str, params: Json | None, principal: str | None, listener: Exchange
    ) -> None:
        """An update waits for a refresh that is under way, which may bring its subscription."""
        announce_now, refreshed = super().announce, self._refreshed

        def announce_after_refresh() -> None:
            self._waiting_updates -= 1
            if self.stream is listener:
                announce_now(method, params, principal, listener)

        if refreshed is None or refreshed.is_set or method != RESOURCE_UPDATED:
            announce_now(method, params, principal, listener)
        elif self._waiting_updates < _WAITING_UPDATES:
            self._waiting_updates += 1
            refreshed.listeners.append(announce_after_refresh)
        else:
            self.end_stream()

    def end_stream(self) -> None:
        self._advance_told_until()
        super().end_stream()

    def end_stream_with_loss(self) -> None:
        """The client may have missed changes, so `told_until` stays where it is."""
        self._has_caught_up = False
        self.end_stream()

    def shutdown(self, reason: str, drain: float | None = None) -> None:
        self._advance_told_until()  # First, since the shutdown drops the updates that still wait.
        super().shutdown(reason, drain)

    def _advance_told_until(self) -> None:
        """As the stream ends, count every change so far as sent, if the stream carried them all.

        Otherwise the next stream repeats some, which only costs the client a read.
        """
        replica, has_caught_up, self._has_caught_up = self.dispatcher, self._has_caught_up, False
        if has_caught_up and self.stream is not None and replica.state is ConnectionState.READY:
            self.flush()  # An update may have passed its check since the last flush.
            is_waiting = self._waiting_updates or replica._checks_of_updates()
            if not (is_waiting or self.stream.has_lost_output):
                replica.told_until = max(replica.told_until, self.endpoint_state.changes.position)

    def _announce_missed(self, stream: Exchange, opened_at: int) -> Steps[None]:
        replica = self.dispatcher
        if replica.worker and self._missed_until(opened_at):
            yield from self.endpoint_state.scheduler.wait(_HANDOVER_SECONDS, stream.answered)
            if self._refreshed is not None:  # It may bring the new `told_until`.
                yield self._refreshed
        if self.stream is not stream:
            return
        for method, uri in self._missed_until(opened_at):
            params = None if uri is None else {"uri": uri}
            if replica.wants(method, params):
                super().announce(method, params, None, stream)
        self._has_caught_up = True

    def _missed_until(self, position: int) -> list[Change]:
        replica, log = self.dispatcher, self.endpoint_state.changes
        missed = log.between(replica.told_until, position, replica.session.principal, self.key)
        return self._every_change() if missed is None else missed

    def _every_change(self) -> list[Change]:
        capabilities, changes = self.endpoint_state.config.capabilities, list[Change]()
        for method in LISTEN_FILTERS:
            if declares(capabilities, METHODS[method].capability):
                uris = self.dispatcher.subscribed_uris if method == RESOURCE_UPDATED else [None]
                changes += [Change(method, uri) for uri in uris]
        return changes
