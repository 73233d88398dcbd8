"""Updates that apply all or none.

A draft collects the changes and leaves the state alone. An append to a list is kept as just the new
elements, so a loop that grows a list costs the same in every round, in time and in stored bytes.
"""

from collections.abc import Mapping
from typing import Any, Protocol

import msgspec

from trioflow.definition.structs import UpdateOperator, VariableDefinition
from trioflow.variables.context import VariableContext
from trioflow.variables.inputs import Declarations, check_file_count
from trioflow.variables.operators import operate
from trioflow.variables.values import VariableError, check_size, finite, fit_elements, plain


class Variables(Protocol):
    """What a draft needs of the `WorkflowVariableState` that makes it."""

    declarations: Declarations
    store: dict[str, Any]
    context: VariableContext

    def get(self, key: str) -> Any: ...

    def provider_of(self, key: str) -> Mapping[str, Any] | None: ...

    def to_runtime(self, key: str, declaration: VariableDefinition, stored: Any) -> Any: ...

    def to_stored(
        self, key: str, declaration: VariableDefinition, value: Any, user: str, *, new_uploads: bool
    ) -> Any: ...

    def list_size_bytes(self, key: str) -> int: ...


class Draft(msgspec.Struct):
    _state: Variables
    _user: str | None
    assigned: dict[str, Any] = {}
    """New store values."""
    appended: dict[str, list[Any]] = {}
    """New elements of stored lists. No key is in both."""

    def get(self, key: str) -> Any:
        """The runtime value, with this draft's updates."""
        if key not in self.assigned and key not in self.appended:
            return self._state.get(key)
        return self._state.to_runtime(key, self._state.declarations[key], self._stored(key))

    def update(self, key: str, op: UpdateOperator, value: Any = None) -> None:
        state = self._state
        if state.provider_of(key) is not None:
            raise VariableError(
                f"variable {key!r} is read-only: the system or the embedding program supplies it"
            )
        declaration = state.declarations.get(key)
        if declaration is None:
            raise VariableError(f"variable {key!r} is not declared")
        try:
            # Counting is the commonest update. With no secret about, integers need no converting or sealing.
            if (
                op == "add"
                and type(value) is int
                and type(count := self._before_appends(key)) is int
                and declaration.type in ("number", "any")
                and not state.context.secrets.guarding
            ):
                self.assigned[key] = finite(count + value)
            elif op == "append" and self._holds_list(key, declaration):
                self._append(key, declaration, value)
            else:
                self.assigned[key] = self._to_stored(
                    key, declaration, self._result(key, declaration, op, value)
                )
                self.appended.pop(key, None)
        except VariableError as error:
            raise error.within(f"variable {key!r}") from None

    def _stored(self, key: str) -> Any:
        if key in self.appended:
            return self._state.store[key] + self.appended[key]
        return self._before_appends(key)

    def _before_appends(self, key: str) -> Any:
        return self.assigned[key] if key in self.assigned else self._state.store.get(key)

    def _to_stored(self, key: str, declaration: VariableDefinition, value: Any) -> Any:
        user = self._user or self._state.context.user
        return self._state.to_stored(key, declaration, value, user, new_uploads=self._user is not None)

    def _result(self, key: str, declaration: VariableDefinition, op: UpdateOperator, value: Any) -> Any:
        if op == "assign":
            return value
        if op == "clear" and declaration.type in ("array", "file", "password"):
            return None if declaration.type == "password" else []
        current = self._state.to_runtime(key, declaration, self._stored(key))
        if op == "append" and current is None and declaration.type in ("string", "password"):
            current = ""
        return operate(op, current, plain(value, self._state.context.max_value_bytes))

    def _holds_list(self, key: str, declaration: VariableDefinition) -> bool:
        return declaration.type in ("array", "file") or type(self._before_appends(key)) is list

    def _append(self, key: str, declaration: VariableDefinition, value: Any) -> None:
        state, max_bytes = self._state, self._state.context.max_value_bytes
        value = plain(value, max_bytes)
        # Where an element cannot be a list, a list can only mean several elements.
        flat = declaration.type == "file" or declaration.items not in (None, "any", "array")
        elements = value if flat and type(value) is list else [value]
        if declaration.type == "file":
            elements = self._to_stored(key, declaration, elements)
            check_file_count(len(self._stored(key) or ()) + len(elements), declaration)
        else:
            elements = state.context.secrets.seal(fit_elements(elements, declaration.items))
        if key in self.assigned or state.store.get(key) is None:
            changes, stored_bytes = self.assigned, 0
        else:
            changes, stored_bytes = self.appended, state.list_size_bytes(key)
        elements = (changes.get(key) or []) + elements
        check_size(stored_bytes + len(msgspec.json.encode(elements)), max_bytes)
        changes[key] = elements


def commit_changes(
    store: dict[str, Any], assigned: Mapping[str, Any], appended: Mapping[str, list[Any]]
) -> None:
    """Apply a draft's result. Lists grow in place, so the store never shares one with `assigned`."""
    for key, value in assigned.items():
        store[key] = value.copy() if type(value) is list else value
    for key, elements in appended.items():
        store[key].extend(elements)
