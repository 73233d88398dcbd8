"""What is known about a value, and values invented to fit that."""

from random import Random
from typing import Any

INVENTED_FILES_URL = "https://files.example/"
_MAX_DEPTH = 6
_MAX_LENGTH = 1_000
_WORDS = ("alpha", "bravo", "合同", "delta", "{{ echo }}")
_BOUNDS = (
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum",
    "minItems", "maxItems", "minLength", "maxLength",
)  # fmt: skip
_NUMBERS = ("number", "integer")


class Shape:
    """Shapes through which one value passes are merged, so that each use of it informs its source."""

    def __init__(self) -> None:
        self.kind: str | None = None
        """A JSON Schema type, `file` or `password`."""
        self.guess: str | None = None
        """The kind that its uses suggest."""
        self.keys: dict[str, Shape] = {}
        self.item: Shape | None = None
        self.other_keys: Shape | None = None
        self.choices: list[Any] = []
        self.constants: list[Any] = []
        self.bounds: dict[str, float] = {}
        self._merged_into: Shape | None = None

    @property
    def own(self) -> "Shape":
        return self if self._merged_into is None else self._merged_into.own

    def key(self, name: str) -> "Shape":
        return self.own.keys.setdefault(name, Shape()).own

    def element(self) -> "Shape":
        own = self.own
        own.item = own.item or Shape()
        return own.item.own

    def suggest(self, kind: str) -> None:
        own = self.own
        # Any value can be tested for truth, so that says the least.
        if own.guess in (None, "boolean"):
            own.guess = kind

    def compare_with(self, constant: Any) -> None:
        self.own.constants.append(constant)
        if constant is not None:
            self.suggest({bool: "boolean", str: "string"}.get(type(constant), "number"))

    def merge(self, other: "Shape") -> None:
        one, other = self.own, other.own
        kinds = {"number" if kind in _NUMBERS else kind for kind in (one.kind, other.kind) if kind}
        if one is other or len(kinds) > 1:
            return
        other._merged_into = one
        one.kind = "integer" if other.kind == "integer" else one.kind or other.kind
        one.choices, one.other_keys = one.choices or other.choices, one.other_keys or other.other_keys
        one.constants += other.constants
        one.bounds = other.bounds | one.bounds
        if other.guess:
            one.suggest(other.guess)
        for name, member in other.keys.items():
            one.key(name).merge(member)
        if other.item is not None:
            one.element().merge(other.item)

    def declare(self, schema: Any, root: Any = None, depth: int = 0) -> "Shape":
        """Take in a JSON Schema."""
        own, root = self.own, root or schema
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return own
        if "$ref" in schema:
            target = root
            for key in schema["$ref"].split("/")[1:]:
                target = target.get(key, {})
            return own.declare(target, root, depth + 1)
        if options := schema.get("anyOf") or schema.get("oneOf"):
            options = [each for each in options if each != {"type": "null"}] or options
            fitting = (each for each in options if isinstance(each, dict) and each.get("type") == own.guess)
            return own.declare(next(fitting, options[0]), root, depth + 1)
        kind = schema.get("type")
        own.kind = own.kind or (kind[0] if isinstance(kind, list) else kind)
        own.choices = [schema["const"]] if "const" in schema else list(schema.get("enum", own.choices))
        own.bounds |= {name: schema[name] for name in _BOUNDS if name in schema}
        for name, member in schema.get("properties", {}).items():
            own.key(name).declare(member, root, depth + 1)
        if isinstance(others := schema.get("additionalProperties"), dict):
            for name in own.keys.keys() - schema.get("properties", {}).keys():
                own.key(name).declare(others, root, depth + 1)
            own.other_keys = Shape().declare(others, root, depth + 1)
        if "items" in schema:
            own.element().declare(schema["items"], root, depth + 1)
        return own

    def invent(self, dice: Random, quote: str = "", depth: int = 0) -> Any:
        """Free text may have `quote` in it, as a careless service repeats a password."""
        own = self.own
        if own.choices:
            return dice.choice(own.choices)
        if depth > _MAX_DEPTH or (own.constants and None in own.constants and dice.random() < 0.25):
            return None
        match own.kind or ("object" if own.keys else "array" if own.item else own.guess):
            case "object":
                members = own.keys or ({"value": own.other_keys} if own.other_keys else {})
                return {name: member.invent(dice, quote, depth + 1) for name, member in members.items()}
            case "array":
                return [own.element().invent(dice, quote, depth + 1) for _ in range(own._length(dice))]
            case "number" | "integer":
                return own._number(dice)
            case "boolean":
                return dice.random() < 0.5
            case "null":
                return None
            case "file":
                return [f"{INVENTED_FILES_URL}{dice.choice(_WORDS[:2])}.txt"]
            case "password":
                return f"password-{dice.getrandbits(40):010x}"
        return own._text(dice, quote)

    def _length(self, dice: Random) -> int:
        length = dice.choice([0, 1, 2, 2, 3, 3, 4, 5])
        if near := self.bounds.get("nearLength"):
            length = dice.choice([length, int(near) - 1, int(near), int(near) + 1])
        return int(min(max(length, self.bounds.get("minItems", 0)), self.bounds.get("maxItems", _MAX_LENGTH)))

    def _text(self, dice: Random, quote: str) -> str:
        known = [each for each in self.constants if isinstance(each, str)]
        if known and dice.random() < len(known) / (len(known) + 0.7):
            return dice.choice(known)
        if self.guess == "number" and not known:  # Such as a time-out that is declared as text.
            return str(self._number(dice))
        text = f"{dice.choice(_WORDS)} {quote}".strip().ljust(int(self.bounds.get("minLength", 0)), ".")
        return text[: int(self.bounds.get("maxLength", len(text)))]

    def _number(self, dice: Random) -> float:
        """Conditions turn at their constants, so it lies on one, just beside it or well to either side."""
        whole, bounds = self.kind == "integer", self.bounds
        value: float = dice.choice((1, 2, 5, 40, 720))
        if known := [each for each in self.constants if type(each) in (int, float)]:
            pivot = dice.choice(known)
            step = 1 if whole or type(pivot) is int else 0.01
            value = round(pivot + dice.choice((0, step, -step, pivot / 2 or 9, -pivot / 2)), 4)
        least = 1 if whole else 0.001
        low = bounds.get("minimum", bounds.get("exclusiveMinimum", float("-inf")) + least)
        high = bounds.get("maximum", bounds.get("exclusiveMaximum", float("inf")) - least)
        value = min(max(value, low), high)
        return round(value) if whole or value == round(value) else value
