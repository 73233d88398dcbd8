"""Who is calling, and in which roles."""

from trioflow.core.state import Value


class Caller(Value, frozen=True):
    user: str
    roles: tuple[str, ...] = ()
    impersonator: str | None = None
    """Whoever really calls, if they act for `user`."""

    @property
    def credit(self) -> dict[str, str]:
        """How history names this caller."""
        return {"by": self.user} | ({"impersonator": self.impersonator} if self.impersonator else {})

    @property
    def is_admin(self) -> bool:
        return "admin" in self.roles

    @property
    def names(self) -> list[str]:
        """How a list of assignees or senders can name this caller."""
        own = [] if self.user.startswith("role:") else [self.user]
        return own + [f"role:{role}" for role in self.roles]

    def among(self, names: tuple[str, ...]) -> bool:
        return self.is_admin or any(name in names for name in self.names)


ADMIN = Caller("admin", ("admin",))
