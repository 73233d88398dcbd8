"""A `Decision` is a family in memory: its state, and the facts and events that have yet to be committed.

Deciding changes state only by recording a fact, which applies it. So whatever may refuse a command
comes before the command's first fact.
"""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any, Protocol

from msgspec import Struct

from trioflow.core.indexes.effect_inputs import InputIndex
from trioflow.core.indexes.listings import EndedChildren, Listings
from trioflow.core.indexes.worklist import Worklist
from trioflow.core.limits import Limits
from trioflow.core.state import Plain
from trioflow.core.state.callers import Caller
from trioflow.core.state.facts import Fact
from trioflow.core.state.facts.instances import SecretsKept
from trioflow.core.state.family import ChildRow, Family, InstanceState, Parent
from trioflow.core.state.ids import instance_key, parent_id
from trioflow.core.state.usage import Charge
from trioflow.definition.dates import moment_ms
from trioflow.definition.graph import Graph, Program
from trioflow.errors import Conflict, no_such_instance
from trioflow.events.contract import Event
from trioflow.variables import Sealer, VariableContext, Vault, WorkflowVariableState, plain, system_values

MAX_MESSAGE_CHARS = 2_000


class SkillTraits(Hashable, Protocol):
    @property
    def idempotent(self) -> bool: ...

    @property
    def effect(self) -> bool | None: ...

    @property
    def context_parameter(self) -> str | None: ...

    @property
    def reads_key(self) -> bool: ...

    @property
    def parameters(self) -> frozenset[str] | None: ...

    def refusal_of(self, name: str, value: Any) -> str | None: ...


class CoreServices(Struct, frozen=True):
    vault: Vault
    skills: Mapping[str, SkillTraits]
    limits: Limits


class Provided(Struct, frozen=True):
    """The embedding program's values, which are asked for whenever a family comes into memory."""

    external: Mapping[str, Any] = {}
    runtime_only: Mapping[str, Any] = {}


class Decision:
    def __init__(
        self, program: Program, family: Family, services: CoreServices, provided: Provided, seq: int
    ) -> None:
        self.program = program
        self.family = family
        self.services = services
        self.provided = provided
        self.seq = seq
        self.now_ms = family.latest_start_ms()
        self.secrets = Sealer(services.vault, family.secrets)
        self.earlier_messages: list[Any] = []
        """Of a chat's earlier turns. They are not in the log, and are read each time the family is loaded."""
        self.facts: list[Fact] = []
        self.events: list[Event] = []
        self.uploads: list[str] = []
        self.charges: list[tuple[str, str, Charge]] = []
        """With their flow and model, the charges that the metrics have yet to count."""
        self.agenda: dict[int, None] = {}
        """The keys of the instances that have had a fact since they were last settled."""
        self.variable_states: dict[int, WorkflowVariableState] = {}
        self.reusable_index = InputIndex(self.secrets, by_number=True)
        self.questioned_index = InputIndex(self.secrets)
        self.jobs_with_key: set[int] = set()
        """The running skills that have read their idempotency key."""
        self._worklists: dict[int, Worklist] = {}
        self.listings: dict[tuple[int, Caller], Listings] = {}
        self.released: dict[int, InstanceState] = {}
        """The children that have left the state since the last drain, for the replies that show them."""
        if provided.external or provided.runtime_only:
            # A provided secret must be known before any text that might quote it is shown.
            for instance in family.instances.values():
                self.variables(instance)

    @property
    def histories(self) -> list[Any]:
        return self.earlier_messages or self.family.origin.histories

    def record(self, fact: Fact) -> None:
        """Apply the fact, and mark for settling its instance and the scopes whose routing it changes."""
        instance = self.family.instances[fact.instance]
        self.agenda[instance.key] = None
        if len(instance.scopes) > 1:
            self._apply_among_scopes(instance, fact)
        else:
            fact.apply(self.family, instance)
        self.facts.append(fact)

    def _apply_among_scopes(self, instance: InstanceState, fact: Fact) -> None:
        family = self.family
        changed = fact.scopes_changed(instance)
        fact.apply(family, instance)
        for scope_id in changed:
            if scope_id in instance.scopes:
                self.worklist(instance).touch(instance.scopes[scope_id])

    def emit(self, instance: InstanceState, event: Event) -> None:
        event.seq = self.seq = self.seq + 1
        event.process_inst_id = instance.id
        event.timestamp = self.now_ms
        if instance.parent is not None:
            event.parent_inst_id = parent_id(instance.id)
        if self.secrets.guarding:
            for field in event.masked:
                setattr(event, field, self.secrets.mask(getattr(event, field)))
        self.events.append(event)

    def announce(self, instance: InstanceState, event: Event) -> None:
        """Emit an event that is about no one activity."""
        if display := self.program.graphs[instance.flow_id].flow.event_display_configs:
            event.meta = display.get(event.event_type)
        self.emit(instance, event)

    def drain(self) -> tuple[list[Fact], list[Event], list[str]]:
        """The facts, events and kept uploads that must be committed together."""
        if self.secrets.guarding and self.facts:
            if secrets := self.secrets.take_secrets():
                self.record(SecretsKept(0, secrets))
                self.agenda.clear()  # Settling is over, and a kept secret moves nothing.
            self.uploads += self.secrets.take_uploads()
        if self.listings:
            for listings in self.listings.values():
                listings.note(self.facts)
        drained = self.facts, self.events, self.uploads
        self.facts, self.events, self.uploads = [], [], []
        if self.released:
            for key in self.released:
                for derived in (self.variable_states, self._worklists):
                    derived.pop(key, None)
            self.released = {}
        return drained

    @cached_property
    def ended_children(self) -> EndedChildren:
        return EndedChildren(self.family)

    def change_program(self, program: Program) -> None:
        """Drop what was derived from the version before."""
        self.program = program
        self.variable_states.clear()
        self.listings.clear()

    def next_id(self) -> int:
        return self.family.last_id + 1

    def graph(self, instance: InstanceState) -> Graph:
        return self.program.graphs[instance.flow_id]

    def instance(self, key: int) -> InstanceState:
        return self.family.instances.get(key) or self.released[key]

    def worklist(self, instance: InstanceState) -> Worklist:
        if instance.key not in self._worklists:
            self._worklists[instance.key] = Worklist(instance)
        return self._worklists[instance.key]

    def variables(self, instance: InstanceState) -> WorkflowVariableState:
        if instance.key not in self.variable_states:
            parent = instance.parent
            self.variable_states[instance.key] = WorkflowVariableState(
                self.graph(instance).flow.variables,
                instance.variables,
                self.variable_context(instance.flow_id, parent),
                None if parent is None else self.variables(self.instance(parent.instance)),
            )
        return self.variable_states[instance.key]

    def variable_context(self, flow_id: str, parent: Parent | None) -> VariableContext:
        origin = self.family.origin
        system = system_values(
            user=origin.user,
            flow_id=None if parent is not None and parent.as_tool else flow_id,
            chat_id=origin.chat_id,
            response_id=origin.root,
            histories=self.histories,
            started_at_ms=origin.started_at_ms,
            timezone=origin.timezone,
        )
        provided, max_bytes = self.provided, self.services.limits.value_bytes
        return VariableContext(
            flow_id, origin.user, self.secrets, system, provided.external, provided.runtime_only, max_bytes
        )

    def moment_ms(self, value: Plain) -> int:
        """A date and time that the flow gives, on the clock of `now_ms`."""
        return moment_ms(value, self.family.origin.timezone)

    def stored(self, value: Plain) -> Any:
        """The form in which a value from outside, or from an expression, may enter the state."""
        return self.secrets.seal(plain(value, self.services.limits.value_bytes))

    def message(self, text: str) -> str:
        """An error's text, in its stored form. It is masked first, since a cut could split a password."""
        return self.secrets.abridge(text.encode(errors="replace").decode(), MAX_MESSAGE_CHARS)

    def find(self, instance_id: str) -> InstanceState | ChildRow:
        """The instance with that id. Of a child that has left the state, only its row remains."""
        key = instance_key(instance_id)
        found = self.family.instances.get(key) or self.family.ended.get(key)
        if found is None or found.id != instance_id:
            raise no_such_instance(instance_id)
        return found

    def unfinished(self, instance_id: str) -> InstanceState:
        found = self.find(instance_id)
        if not isinstance(found, InstanceState) or found.ended_at_ms is not None:
            raise Conflict(f"The instance has already ended: it is {found.status}.", code="instance_ended")
        return found

    def with_state(
        self, family: Family, seq: int, kind: "type[Decision] | None" = None, program: Program | None = None
    ) -> "Decision":
        """The same family in another state. It knows every secret that this one does."""
        family.secrets = self.family.secrets + self.secrets.unsaved_secrets()
        other = (kind or Decision)(program or self.program, family, self.services, self.provided, seq)
        other.now_ms, other.earlier_messages = self.now_ms, self.earlier_messages
        other.variable_states.clear()
        return other
