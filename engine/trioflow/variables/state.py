"""The one way to read and write an instance's variables.

The state holds store values only. A runtime value is derived each time it is read, so a link is always
fresh and a plain value is never copied. Weakest first, a name's value comes from its default, the input,
the external values, the system values and the runtime-only values. Only the first two are stored.
"""

import copy
from collections.abc import Mapping
from typing import Any, Self, cast

import msgspec

from trioflow.definition.expressions.compiling import SYSTEM_NAMES
from trioflow.definition.structs import VariableDefinition
from trioflow.variables.context import VariableContext
from trioflow.variables.draft import Draft, commit_changes
from trioflow.variables.files import UploadedFile, file_list, key_in_link, normalise_file
from trioflow.variables.inputs import Declarations, by_key, check_file_count, upload_keys
from trioflow.variables.passwords import password_text, read_password, store_password
from trioflow.variables.values import ValueRequired, VariableError, check_each, fit, plain


class WorkflowVariableState:
    def __init__(
        self,
        declarations: Declarations,
        store: dict[str, Any],
        context: VariableContext,
        source_variable_state: "WorkflowVariableState | None" = None,
    ) -> None:
        """Wrap store values that are already checked. The dict is shared, not copied."""
        self.declarations = declarations
        self.store = store
        self.context = context
        self.source_variable_state = source_variable_state
        self._measured: dict[str, tuple[list[Any], int, int]] = {}
        for key, value in context.external.items():
            if self._is_password(key) and value is not None:
                context.secrets.watch(str(value))

    @classmethod
    def create(
        cls,
        declarations: Declarations,
        inputs: Mapping[str, Any],
        context: VariableContext,
        source_variable_state: "WorkflowVariableState | None" = None,
    ) -> Self:
        state = cls(declarations, {}, context, source_variable_state)
        inputs = by_key(declarations, inputs, "variable")
        from_person = source_variable_state is None
        own = {}
        for key, declaration in declarations.items():
            if declaration.internal and from_person and key in inputs:
                raise VariableError(f"variable {key!r} is internal, so only a parent flow can supply it")
            if state.provider_of(key) is None:
                own[key] = declaration
            elif state.get(key) is None and declaration.required:
                raise VariableError(f"variable {key!r}: it is required")
        state.store = state._store_values(own, inputs, context.user, "variable", new_uploads=from_person)
        return state

    def get(self, key: str) -> Any:
        """The runtime value. A plain one is the stored object itself, so it must not be changed."""
        provider = self.provider_of(key)
        try:
            if provider is not None:
                value = self._provided(key, provider[key])
                is_secret = provider is self.context.runtime_only or self._is_password(key)
                return self.context.secrets.hand_out(value) if is_secret else value
            declaration = self.declarations[key]
            if key not in self.store:
                raise VariableError("it was provided when the instance started, and no longer is")
            return self.to_runtime(key, declaration, self.store[key])
        except VariableError as error:
            raise error.within(f"variable {key!r}") from None

    def set(self, key: str, value: Any, user: str | None = None) -> None:
        draft = self.draft(user)
        draft.update(key, "assign", value)
        commit_changes(self.store, draft.assigned, draft.appended)

    def draft(self, user: str | None = None) -> Draft:
        """Give `user` when the values come from a person, whose new uploads the runtime has checked."""
        return Draft(self, user)

    def get_store_value(self, key: str) -> Any:
        """None for a name that can be read but is never stored."""
        return None if self.provider_of(key) is not None else self.store[key]

    def to_store_record(self) -> dict[str, Any]:
        return {
            key: value.copy() if type(value) is list else value
            for key, value in self.store.items()
            if self.provider_of(key) is None
        }

    def to_runtime_record(self) -> dict[str, Any]:
        context = self.context
        names = (*self.declarations, *context.external, *context.system, *context.runtime_only)
        return {name: self.get(name) for name in names}

    def get_file_store_value_by_runtime_url(self, url: str) -> UploadedFile | None:
        key = key_in_link(url)
        return self._recall_file(key) if key else None

    def clone(self) -> Self:
        return type(self)(
            self.declarations, copy.deepcopy(self.store), self.context, self.source_variable_state
        )

    def check_form(self, fields: Declarations, data: Mapping[str, Any], user: str) -> dict[str, Any]:
        """A form's answer as it is stored. The sealer's `unseal` and `mask` give its other two forms."""
        answer = self._store_values(fields, by_key(fields, data, "field"), user, "field", new_uploads=True)
        for key, field in fields.items():
            if field.type in ("file", "password") and answer[key]:
                answer[key] = self.context.secrets.pair(answer[key], self.to_runtime(key, field, answer[key]))
        return answer

    def require_known_files(self, fields: Declarations, data: Any) -> None:
        """Refuse an answer that names an upload which the family was never given."""
        if isinstance(data, Mapping):
            for key, name in upload_keys(fields, data, self.context.secrets.vault.files_url).items():
                if self._recall_file(key) is None:
                    raise VariableError(f"field {name!r}: unknown upload key")

    def provider_of(self, key: str) -> Mapping[str, Any] | None:
        """The strongest of the read-only sources that has this name."""
        context = self.context
        if key in context.runtime_only:
            return context.runtime_only
        if key in SYSTEM_NAMES and key in context.system:
            return context.system
        if key in context.external and not (key in self.declarations and self.declarations[key].internal):
            return context.external
        return None

    def _is_password(self, key: str) -> bool:
        return key in self.declarations and self.declarations[key].type == "password"

    def _provided(self, key: str, value: Any) -> Any:
        declaration = self.declarations.get(key)
        if declaration is None or value is None:
            return self.context.secrets.unseal(value)
        value = plain(value, self.context.max_value_bytes)
        if declaration.type == "password":
            self.context.secrets.watch(text := password_text(value))
            return text
        if declaration.type == "file":
            return self.to_runtime(key, declaration, self._store_files(value, declaration, new_uploads=True))
        return fit(value, declaration.type, declaration.items)

    def to_runtime(self, key: str, declaration: VariableDefinition, stored: Any) -> Any:
        secrets = self.context.secrets
        if stored is None:
            return None
        if declaration.type == "password":
            return read_password(stored, key, self.context)
        if declaration.type == "file":
            return [
                secrets.vault.link(file["key"]) if "key" in file else secrets.unseal(file["url"])
                for file in stored
            ]
        return secrets.read(stored)

    def to_stored(
        self, key: str, declaration: VariableDefinition, value: Any, user: str, *, new_uploads: bool
    ) -> Any:
        value = plain(value, self.context.max_value_bytes)
        # Only a person brings new uploads. To a person, a box that was cleared is not filled in.
        if declaration.required and new_uploads and type(value) is str and not value.strip():
            raise ValueRequired("it is required")
        if value is None:
            stored: Any = None
        elif declaration.type == "password":
            stored = store_password(value, key, user, self.context)
        elif declaration.type == "file":
            stored = self._store_files(value, declaration, new_uploads=new_uploads)
        else:
            stored = self.context.secrets.seal(fit(value, declaration.type, declaration.items))
        if stored is None and declaration.required:
            raise ValueRequired("it is required")
        if declaration.required and new_uploads and declaration.type == "file" and not stored:
            raise ValueRequired(_NO_FILE)
        return stored

    def _store_values(
        self, declarations: Declarations, given: Mapping[str, Any], user: str, noun: str, *, new_uploads: bool
    ) -> dict[str, Any]:
        stored = dict.fromkeys(declarations)

        def store(key: str) -> None:
            declaration = declarations[key]
            value = given.get(key, declaration.default)
            if declaration.type == "file" and value is None and key not in given:
                value = []
            stored[key] = self.to_stored(key, declaration, value, user, new_uploads=new_uploads)
            if declaration.required and declaration.type == "file" and not stored[key]:
                raise ValueRequired(_NO_FILE)

        # Passwords, then files: they must be known before a value that quotes one is sealed.
        check_each(sorted(declarations, key=lambda key: _TURNS.get(declarations[key].type, 2)), noun, store)
        return stored

    def _store_files(self, value: Any, declaration: VariableDefinition, *, new_uploads: bool) -> list[Any]:
        secrets = self.context.secrets
        entries = file_list(value)
        check_file_count(len(entries), declaration)
        files = []
        for position, entry in enumerate(entries, 1):
            try:
                files.append(
                    normalise_file(entry, secrets.vault.files_url, self._recall_file, new_uploads=new_uploads)
                )
            except VariableError as error:
                raise error.within(f"file {position}") from None
        for file in files:
            if "key" in file:
                secrets.keep_file(cast(UploadedFile, file))
            else:
                file["url"] = secrets.seal(file["url"])
            file["name"] = secrets.seal(file["name"])
        return files

    def _recall_file(self, upload_key: str) -> UploadedFile | None:
        """The nearest variable's description of an upload, else the first that the family was given."""
        for key, declaration in self.declarations.items():
            if declaration.type == "file":
                for file in self.store.get(key) or ():
                    if file.get("key") == upload_key:
                        return cast(UploadedFile, self.context.secrets.unseal(dict(file)))
        if self.source_variable_state is not None:
            return self.source_variable_state._recall_file(upload_key)
        return self.context.secrets.file(upload_key)

    def list_size_bytes(self, key: str) -> int:
        """A stored list's elements as JSON. Only those appended since the last call are measured."""
        elements: list[Any] = self.store[key]
        measured, count, size_bytes = self._measured.get(key, (None, 0, 0))
        if measured is not elements or count > len(elements):
            count = size_bytes = 0
        if count < len(elements):
            size_bytes += len(msgspec.json.encode(elements[count:])) - 1
        self._measured[key] = (elements, len(elements), size_bytes)
        return size_bytes


_NO_FILE = "it is required, so give at least one file"
_TURNS = {"password": 0, "file": 1}
