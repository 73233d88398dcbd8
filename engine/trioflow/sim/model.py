"""A model that needs no key, no network and no thread, and that fails on request.

What it says depends only on the seed and the conversation, so a turn that is asked again after a restart gets
the same words. It keeps time by trio's clock, which a simulation makes virtual.
"""

import re
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import sha256
from random import Random

import msgspec
import trio
from msgspec import Struct

from trioflow.core.state.messages import MISS_PREFIX, FunctionCall, Message, ToolCall, Turn, Usage
from trioflow.models.interface import Emit, ModelError, ModelRequest, estimate_tokens
from trioflow.sim.model_script import Fault, ModelScript, ScriptedTurn
from trioflow.sim.seeded_replies import seeded_turn

SIMULATED_MODEL = "trioflow-simulated"
_MAX_REMEMBERED_CONVERSATIONS = 10_000
# A word with the space before it, or any one character outside ASCII.
_TOKEN = re.compile(r"\s*(?:[!-~]{1,12}|\S)|\s+")


class SimulatedRefusal(ModelError):
    """What an endpoint would answer with an error status."""

    def __init__(self, status: int, reason: str, retry_after_seconds: int = 0) -> None:
        message = f"The simulated model answered {status}: {reason}"
        super().__init__(message, retryable=status != 400, retry_after_seconds=retry_after_seconds)
        self.status = status


class Attempt(Struct, frozen=True):
    """One try at a turn: the tokens that will be sent, and the fault that ends it, if any."""

    turn: Turn
    thinking_tokens: tuple[str, ...]
    text_tokens: tuple[str, ...]
    fault: Fault | None


class SimulatedModel:
    def __init__(self, script: ModelScript | None = None, *, seed: int = 0) -> None:
        self.script = script or ModelScript()
        self._seed = seed
        self._fault_dice = Random(seed)
        self._failed_attempts: OrderedDict[bytes, int] = OrderedDict()

    async def complete(self, request: ModelRequest, on_text: Emit, on_thinking: Emit) -> Turn:
        await trio.lowlevel.checkpoint()
        request.meter.may_be_billed = False
        attempt = self.begin(request)
        request.meter.may_be_billed = True
        await self.stream(attempt, on_text, on_thinking)
        if attempt.fault == "stall":
            await trio.sleep(self.script.stall_seconds)
        if attempt.fault:
            raise ModelError(f"The simulated model's reply broke off ({attempt.fault})", retryable=True)
        return attempt.turn

    def begin(self, request: ModelRequest) -> Attempt:
        """Decide how this attempt goes, or raise `SimulatedRefusal`."""
        digest = sha256(msgspec.json.encode((self._seed, request.messages))).digest()
        scripted = self._scripted_turn(request) or seeded_turn(request, self.script, Random(digest))
        demanding = "demand_reasoning" in self.script.quirks
        if demanding and any(
            message.tool_calls and message.reasoning_content is None for message in request.messages
        ):
            raise SimulatedRefusal(400, "a turn that called tools must come back with its reasoning_content")
        fault = self._next_fault(digest, scripted)
        if fault == "rate_limit":
            raise SimulatedRefusal(429, "too many requests", self.script.retry_after_seconds)
        if fault == "server_error":
            raise SimulatedRefusal(500, "internal error")

        thinking = _tokens(scripted.thinking)
        text = _tokens(scripted.text if scripted.json is None else _json_text(scripted.json))
        calls = tuple(
            ToolCall(
                f"call_{digest.hex()[:12]}_{number}", FunctionCall(call.name, _json_text(call.arguments))
            )
            for number, call in enumerate(scripted.tool_calls)
        )
        reasoning = scripted.thinking if scripted.thinking or demanding else None
        message = Message("assistant", "".join(text), calls, reasoning_content=reasoning)
        prompt_tokens = estimate_tokens(request.messages)
        tokens = len(thinking) + len(text) + estimate_tokens([Message("assistant", tool_calls=calls)])
        # As if the prompt of the turn before were still in a cache.
        replies = [index for index, each in enumerate(request.messages) if each.role == "assistant"]
        cached_tokens = estimate_tokens(request.messages[: max(replies, default=0)])
        usage = Usage(prompt_tokens, tokens, prompt_tokens + tokens, False, cached_tokens, len(thinking))
        turn = Turn(message, usage, SIMULATED_MODEL)
        if fault:
            thinking = thinking[: self.script.fault_after_tokens]
            text = text[: self.script.fault_after_tokens - len(thinking)]
        return Attempt(turn, thinking, text, fault)

    async def stream(self, attempt: Attempt, on_text: Emit, on_thinking: Emit) -> None:
        """Each token is due at a fixed time, so a late one does not delay the rest."""
        due = trio.current_time() + self.script.first_token_seconds
        await trio.sleep_until(due)
        for emit, tokens in ((on_thinking, attempt.thinking_tokens), (on_text, attempt.text_tokens)):
            for token in tokens:
                await emit(token)
                if self.script.tokens_per_second:
                    due += 1 / self.script.tokens_per_second
                    await trio.sleep_until(due)

    def _scripted_turn(self, request: ModelRequest) -> ScriptedTurn | None:
        """A reply that fits the instructions or the latest prompt wins over one that fits earlier chat."""
        messages = request.messages
        is_prompt = [each.role == "user" and not each.text.startswith(MISS_PREFIX) for each in messages]
        latest = max((index for index, found in enumerate(is_prompt) if found), default=0)
        instructions = [each for each in messages[:latest] if each.role in ("system", "developer")]
        return self._turn_for([*instructions, *messages[latest:]]) or self._turn_for(messages)

    def _turn_for(self, messages: Sequence[Message]) -> ScriptedTurn | None:
        """Turns are counted from the latest message that matches, so earlier chat does not shift them."""
        for reply in self.script.replies:
            turns_taken = 0
            for message in reversed(messages):
                if message.role == "assistant":
                    turns_taken += 1
                elif message.role != "tool" and reply.when and reply.when in message.text:
                    break
            else:
                if reply.when:
                    continue
            return reply.turns[min(turns_taken, len(reply.turns) - 1)]
        return None

    def _next_fault(self, conversation: bytes, scripted: ScriptedTurn) -> Fault | None:
        failed = self._failed_attempts.pop(conversation, 0)
        if failed < len(scripted.faults):
            self._failed_attempts[conversation] = failed + 1
            if len(self._failed_attempts) > _MAX_REMEMBERED_CONVERSATIONS:
                self._failed_attempts.popitem(last=False)
            return scripted.faults[failed]
        roll = self._fault_dice.random()
        for fault, rate in self.script.fault_rates.items():
            roll -= rate
            if roll < 0:
                return fault
        return None


def _tokens(text: str | tuple[str, ...]) -> tuple[str, ...]:
    return tuple(_TOKEN.findall(text) if isinstance(text, str) else text)


def _json_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
