"""What one call does to one workflow: it opens an instance, or takes a turn on one.

Each step has a `begin`, before the tool runs, which may refuse the call, and an `end`, which stores
what came of it. `core/workflows/turn.py` explains turns.
"""

import asyncio
import inspect
import json
import secrets
import time
from contextlib import AsyncExitStack, suppress
from functools import partial

from attrs import evolve
from transitions import Transition

from ....core.log_fields import log_fields
from ....core.vocabulary import INTERNAL_ERROR, Json, is_integer, member
from ....core.wire import encode
from ....core.workflows.instance import StoredInstance, WorkflowInstance
from ....core.workflows.turn import TURN, TurnEffect, TurnInput, TurnState
from ...driver import logger
from ...errors import RpcError
from ..call import Call
from ..tasks.job import owner_of
from ..tasks.keeper import despite_outage, new_task_id
from ..tasks.shares import Owner
from .keeper import LONGEST_TURN_SECONDS, InstanceKeeper, key_of

#: How long an outcome is offered to a store that cannot be reached.
OUTAGE_SECONDS = 600.0
#: How soon a waiting call looks again, even if it has heard of no change.
_LOOK_AGAIN_SECONDS = 5.0


class Refused(Exception):
    """The tool is not run. Its caller gets a tool error with this text, and these `details`."""

    def __init__(self, text: str, **details: object) -> None:
        super().__init__(text)
        self.details = details


class WorkflowStep:
    instance: WorkflowInstance

    def __init__(self, keeper: InstanceKeeper, call: Call) -> None:
        self.keeper, self.workflow, self._call = keeper, keeper.workflow, call
        self._tool: str = call.params["name"]
        #: The tool whose outcome is to be stored. In settling, it is the interrupted one.
        self._firing_tool = self._tool
        # An instance outlasts a session, so callers with no principal share one pool in both eras.
        self._owner = Owner("anonymous", None) if call.principal is None else owner_of(call)

    async def begin(self) -> None:
        """`end` is called afterwards, even if this raises."""
        raise NotImplementedError

    async def end(self, outcome: TurnInput, result: Json) -> None:
        """Raises `RpcError` if a success cannot be stored."""
        raise NotImplementedError

    def _stored(self, instance: WorkflowInstance) -> StoredInstance:
        """Raises `RpcError` if the data is not JSON."""
        try:
            data = json.loads(encode({**instance.data}))  # A copy, which the tool cannot alter.
        except (TypeError, ValueError, RecursionError) as error:
            raise self._unstored(f"Its data is not JSON: {error}") from None
        state, expires_at = self.workflow.get_state(instance.state), time.time() + self.workflow.ttl
        return StoredInstance(id=instance.id, state=state.name, data=data, expires_at=expires_at)

    async def _create_blank(self, key: str, expires_in: float) -> None:
        blank = self.workflow._new_instance(new_task_id(), self._call.principal)
        stored = evolve(self._stored(blank), expires_at=time.time() + expires_in)
        if not await self.keeper.create(key, stored, self._owner):
            raise Refused(f"There is no room for another {self.workflow.name}. Nothing was done.")

    def _unstored(self, cause: str) -> RpcError:
        text = f"{self._firing_tool} has run, but the {self.workflow.name} could not be stored."
        fields = log_fields(self._call.session, self._call._request._pending.message)
        logger.error("%s %s", text, cause, extra=fields)
        return RpcError(INTERNAL_ERROR, text)


class OpeningStep(WorkflowStep):
    """The handle is known only once the tool has run, so a blank instance keeps room until then."""

    def __init__(self, keeper: InstanceKeeper, call: Call) -> None:
        super().__init__(keeper, call)
        self.instance = self.workflow._new_instance(new_task_id(), call.principal)
        self._reservation = new_task_id()

    async def begin(self) -> None:
        await self._create_blank(self._reservation, LONGEST_TURN_SECONDS)

    async def end(self, outcome: TurnInput, result: Json) -> None:
        is_stored = False
        try:
            if outcome is TurnInput.succeeded:
                await self._store(_handle_in(result, "structuredContent", self.workflow.handle))
                is_stored = True
        finally:
            if not is_stored:
                give_back = partial(self.keeper.change, self._reservation, _expire)
                await despite_outage(give_back, OUTAGE_SECONDS)

    async def _store(self, handle: str | None) -> None:
        if handle is None:
            raise self._unstored(f"Its result has no structuredContent.{self.workflow.handle}.")
        key, stored = key_of(self._call.principal, handle), self._stored(self.instance)
        create = partial(self.keeper.create, key, stored, self._owner, replaces=self._reservation)
        if not await despite_outage(create, OUTAGE_SECONDS):
            raise self._unstored("The store cannot be reached.")
        if handle != stored.id:
            await self._require_new(key, stored)

    async def _require_new(self, key: str, new: StoredInstance) -> None:
        """A handle of the tool's own may name an earlier instance, which the store has kept.

        Nothing says whether the tool has opened that one again, or another under the same handle.
        To replace it could let a paid order be paid twice, and to go on could ship an unpaid one.
        """

        def is_as_new(found: StoredInstance) -> bool:
            progress = found.state, found.data, found.turn
            return found.id == new.id or progress == (new.state, new.data, new.turn)

        is_new = await despite_outage(partial(self.keeper.change, key, is_as_new), OUTAGE_SECONDS)
        if is_new is None:
            raise self._unstored("The store cannot be reached.")
        if not is_new:
            workflow = self.workflow
            raise self._unstored(f"Its {workflow.handle} already names an earlier {workflow.name}.")


class TurnStep(WorkflowStep):
    def __init__(self, keeper: InstanceKeeper, call: Call) -> None:
        super().__init__(keeper, call)
        self._handle = _handle_in(call.params, "arguments", self.workflow.handle)
        self._key = key_of(call.principal, self._handle)
        self._place_in_line = AsyncExitStack()
        #: The name of the turn that this call holds. It is set before the store confirms the
        #: turn, so that `end` still gives the turn back if the store's reply is lost.
        self._name: str | None = None
        self._is_settling = False

    async def begin(self) -> None:
        workflow, keeper, changed = self.workflow, self.keeper, asyncio.Event()
        if workflow.handle and self._handle is None:
            raise Refused(f"{self._tool} needs the {workflow.handle} from {workflow.opened_by}.")
        await self._place_in_line.enter_async_context(keeper.first_in_line(self._key))
        self._place_in_line.enter_context(keeper.watching(self._key, changed))
        self._place_in_line.callback(keeper.leased.discard, self._key)
        while True:
            changed.clear()
            self._name = None
            match await keeper.change(self._key, self._take_turn):
                case None if workflow.per:
                    await self._create_blank(self._key, workflow.ttl)
                case None:
                    unknown = f"No {workflow.name} has this {workflow.handle}, or it has expired."
                    raise Refused(f"{unknown} Call {workflow.opened_by} for a new one.")
                case Refused() as refusal:
                    raise refusal
                case TurnEffect.wait:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_LOOK_AGAIN_SECONDS):
                            await changed.wait()
                case TurnEffect.settle:
                    keeper.leased.add(self._key)
                    await self._settle()
                    keeper.leased.remove(self._key)
                case TurnEffect.run_tool:
                    keeper.leased.add(self._key)
                    return

    async def end(self, outcome: TurnInput, result: Json) -> None:
        async with self._place_in_line:
            if self._name is not None:
                await self._end_turn(TurnInput.interrupted if self._is_settling else outcome)

    def _take_turn(self, stored: StoredInstance) -> TurnEffect | Refused:
        """Change `stored` only if the call is to run its tool, or to settle an earlier call."""
        workflow, self._name = self.workflow, None
        if stored.state not in workflow.states:
            text = f"This {workflow.name} is {stored.state}, a state that the server no longer has."
            return Refused(f"{text} It is kept as it is.", state=stored.state, allowed=[])
        effect, turn = TURN.step(stored.turn, TurnInput.call)
        assert effect is not None
        if effect is TurnEffect.wait:
            return effect
        self._is_settling = effect is TurnEffect.settle
        edge = self._interrupted_edge(stored) if self._is_settling else self._choose_edge(stored)
        if isinstance(edge, Refused):
            return edge
        self._edge, self._name = edge, secrets.token_hex(8)
        stored.turn, stored.turn_name = turn, self._name
        if not self._is_settling:
            stored.tool, stored.destination = self._tool, edge.dest
        return effect

    def _choose_edge(self, stored: StoredInstance) -> Transition | Refused:
        workflow, tool = self.workflow, self._tool
        allowed, cause = workflow._tools_in(stored.state), ""
        if len(data := encode(stored.data)) > workflow.max_data_bytes:
            text = f"This {workflow.name} holds more than {workflow.max_data_bytes} bytes."
            return Refused(text, state=stored.state, allowed=[])
        if tool in allowed:
            self._begin_firing(stored, data, tool, self._call.params)
            if isinstance(choice := workflow._choose(self._event), Transition):
                return choice
            allowed.remove(tool)
            cause = f", and {tool} needs {choice or 'a condition that does not hold'}"
        text = f"{tool} is not allowed now: this {workflow.name} is {stored.state}{cause}."
        none = "No other tool is allowed."
        next_tools = f"Allowed next: {', '.join(allowed)}." if allowed else none
        return Refused(f"{text} {next_tools}", state=stored.state, allowed=allowed)

    def _interrupted_edge(self, stored: StoredInstance) -> Transition | Refused:
        workflow = self.workflow
        edges = workflow.get_transitions(stored.tool, stored.state)
        edge = next((each for each in edges if each.dest == stored.destination), None)
        text = (
            f"A call of {stored.tool} on this {workflow.name} was interrupted, and may have acted. "
            "No tool is allowed on it until the server has settled that."
        )
        self._unsettled = Refused(text, state=stored.state, allowed=[], unsettled=stored.tool)
        if edge is None or workflow.settle is None:
            return self._unsettled
        # Arguments may hold secrets, so they are never stored.
        arguments = {workflow.handle: self._handle} if workflow.handle else {}
        params = {"name": stored.tool, "arguments": arguments}
        self._begin_firing(stored, encode(stored.data), stored.tool, params)
        return edge

    def _begin_firing(self, stored: StoredInstance, data: bytes, tool: str, params: Json) -> None:
        """The instance gets its own copy of the `data`, since `stored` must not follow changes."""
        state = self.workflow.get_state(stored.state).value
        self.instance = WorkflowInstance(stored.id, self._call.principal, state, json.loads(data))
        message = evolve(self._call._request._pending.message, body=params)
        self._event, self._firing_tool = self.workflow._event(self.instance, tool, message), tool

    async def _settle(self) -> None:
        assert self.workflow.settle is not None
        has_acted = self.workflow.settle(self.instance, self._firing_tool)
        if inspect.isawaitable(has_acted):
            has_acted = await has_acted
        if has_acted is None:
            raise self._unsettled
        try:
            await self._end_turn(TurnInput.succeeded if has_acted else TurnInput.failed)
        except RpcError:
            # That error says that a tool has run, and this call's own tool has not.
            raise self._unsettled from None

    async def _end_turn(self, outcome: TurnInput) -> None:
        after: StoredInstance | None = None
        if outcome is TurnInput.succeeded:
            self.workflow._take(self._event, self._edge)
            try:
                after = self._stored(self.instance)
            except RpcError:
                await self._end_turn(TurnInput.interrupted)
                raise

        def end(stored: StoredInstance) -> bool:
            if stored.turn is TurnState.free or stored.turn_name != self._name:
                return False
            effect, stored.turn = TURN.step(stored.turn, outcome)
            if effect is TurnEffect.store and after is not None:
                stored.state, stored.data = after.state, after.data
            if outcome is not TurnInput.failed:
                stored.expires_at = time.time() + self.workflow.ttl
            return True

        change = partial(self.keeper.change, self._key, end, resend_for=OUTAGE_SECONDS)
        is_stored = await despite_outage(change, OUTAGE_SECONDS)
        self._name = None
        if after is not None and not is_stored:
            raise self._unstored("The store was out of reach, or its turn had been settled.")


def _handle_in(holder: Json, place: str, name: str | None) -> str | None:
    """A model may well send the number 7 back as "7", so the two are one handle."""
    handle = member(holder, place).get(name or "")
    return str(handle) if name and (isinstance(handle, str) or is_integer(handle)) else None


def _expire(stored: StoredInstance) -> None:
    stored.expires_at = 0
