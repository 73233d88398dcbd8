"""The store that many nodes share, and the tables through which they work together."""

from importlib.util import find_spec

from trioflow.errors import InvalidInput

if find_spec("psycopg") is None:
    raise InvalidInput(
        "PostgreSQL needs a driver. Install it with: pip install 'psycopg[binary]>=3.2.3,<3.4'"
    )
