"""Matching what a caller supplies to what a flow or a form declares."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from trioflow.definition.spelling import quoted
from trioflow.definition.structs import VariableDefinition
from trioflow.variables.files import UploadedFile, file_list, key_of, normalise_file
from trioflow.variables.secrets.vault import FILES_PATH
from trioflow.variables.values import VariableError, check_items, fit, plain

Declarations = Mapping[str, VariableDefinition]


def by_key(declarations: Declarations, inputs: Mapping[str, Any], noun: str) -> Mapping[str, Any]:
    """The inputs, with each label replaced by its key."""
    if inputs.keys() <= declarations.keys():
        return inputs
    keyed: dict[str, Any] = {}
    for name, value in inputs.items():
        keys = _keys_named(declarations, name)
        if not keys:
            names = [*declarations, *(each.label for each in declarations.values() if each.label)]
            nearest = get_close_matches(str(name)[:200], names, n=1)
            hint = (
                f"did you mean {nearest[0]!r}?"
                if nearest
                else f"declared: {', '.join(declarations) or 'none'}"
            )
            raise VariableError(f"{noun} {quoted(str(name))} is not declared; {hint}")
        if len(keys) > 1:
            raise VariableError(f"{name!r} is the label of {' and '.join(keys)}; give the value by its key")
        if keyed.setdefault(keys[0], value) != value:
            raise VariableError(f"{noun} {keys[0]!r} has two different values, by its key and by its label")
    return keyed


def key_for_label(declarations: Declarations, name: str) -> str:
    """The key that a label stands for. Any other name is given back as it is."""
    keys = _keys_named(declarations, name)
    return keys[0] if len(keys) == 1 else name


def _keys_named(declarations: Declarations, name: str) -> list[str]:
    return (
        [name] if name in declarations else [key for key, each in declarations.items() if each.label == name]
    )


def check_file_count(count: int, declaration: VariableDefinition) -> None:
    if count > declaration.max_files:
        raise VariableError(f"{count} files is more than its maxFiles of {declaration.max_files}")


def check_default(key: str, declaration: VariableDefinition) -> None:
    try:
        check_items(declaration.items)
        default = plain(declaration.default)
        if default is None:
            return
        if declaration.type == "password":
            if default != "":
                raise VariableError(
                    "a password cannot have a default, since definitions are stored and shown"
                )
        elif declaration.type == "file":
            check_file_count(len(file_list(default)), declaration)
            for entry in file_list(default):
                normalise_file(entry, FILES_PATH, lambda _: None, new_uploads=False)
        else:
            fit(default, declaration.type, declaration.items)
    except VariableError as error:
        raise error.within(f"default of {key!r}") from None


def _file_inputs(declarations: Declarations, inputs: Mapping[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    """A value that is malformed is passed over here, and refused when it is stored."""
    for name, value in inputs.items():
        for key in _keys_named(declarations, name)[:1]:
            if declarations[key].type == "file":
                try:
                    entries = file_list(plain(value))
                    check_file_count(len(entries), declarations[key])
                except VariableError:
                    continue
                yield name, entries


def upload_keys(declarations: Declarations, inputs: Mapping[str, Any], files_url: str) -> dict[str, str]:
    """Each upload that the inputs name, with the name of an input that does. `files_url` is the vault's."""
    return {
        key: name
        for name, entries in _file_inputs(declarations, inputs)
        for entry in entries
        if type(key := key_of(entry, files_url)) is str
    }


def describe_uploads(
    declarations: Declarations, inputs: Mapping[str, Any], files_url: str, uploads: Mapping[str, UploadedFile]
) -> dict[str, Any]:
    """The inputs, with the name and type that an upload came with wherever the caller gave none."""

    def described(entry: Any) -> Any:
        upload = uploads.get(str(key_of(entry, files_url)))
        own = {field: value for field, value in entry.items() if value} if type(entry) is dict else {}
        return {**upload, **own} if upload else entry

    files = {name: [*map(described, entries)] for name, entries in _file_inputs(declarations, inputs)}
    return {**inputs, **files}
