"""An instance's variables, and all that trioflow knows about files and passwords.

A value has a stored form, which is the truth, and a runtime form, which activities see and which is derived
on use. `WorkflowVariableState` converts between them for variables, and a family's `Sealer` for every other
value that is stored or shown. Nothing here does I/O.
"""

from trioflow.variables.context import VariableContext, check_timezone, system_values
from trioflow.variables.draft import Draft, commit_changes
from trioflow.variables.files import UploadedFile, file_type, is_upload_key, key_in_link
from trioflow.variables.inputs import check_default, describe_uploads, upload_keys
from trioflow.variables.operators import operate
from trioflow.variables.secrets.authors import Author
from trioflow.variables.secrets.sealing import MASK, Sealer
from trioflow.variables.secrets.streaming import StreamMasker
from trioflow.variables.secrets.vault import KEY_BYTES, LINK_LIFETIME_MS, Vault
from trioflow.variables.state import WorkflowVariableState
from trioflow.variables.values import MAX_VALUE_BYTES, VariableError, plain

__all__ = [
    "KEY_BYTES",
    "LINK_LIFETIME_MS",
    "MASK",
    "MAX_VALUE_BYTES",
    "Author",
    "Draft",
    "Sealer",
    "StreamMasker",
    "UploadedFile",
    "VariableContext",
    "VariableError",
    "Vault",
    "WorkflowVariableState",
    "check_default",
    "check_timezone",
    "commit_changes",
    "describe_uploads",
    "file_type",
    "is_upload_key",
    "key_in_link",
    "operate",
    "plain",
    "system_values",
    "upload_keys",
]
