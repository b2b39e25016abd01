"""Connects to a server and sends it prompts. No message quotes a key, or a reply once the server knows of a patient."""

import math
import os
import re
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple, TypeVar

import requests
from pydantic import BaseModel, Field, ValidationError
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from mfarm_gate.gate.candidate.server.record import Endpoint
from mfarm_gate.gate.errors import AuditError, first_line, suggest

TopTokens = list[tuple[str, float]]  # tokens, each with its probability
_SPACE_AND_MARKUP = ' \t\r\n▁ĠĊ*`"“”#'  # some servers show a tokenizer's own signs for a space and a line break
# It waits 0, 1, 2, 4, 8, 16 and 32 seconds, or as long as the server asks.
RETRY = Retry(
    total=7,
    connect=3,
    read=2,
    allowed_methods=None,
    status_forcelist=(408, 429, *range(500, 600)),
    backoff_factor=0.5,
    retry_after_max=120,
    raise_on_status=False,
)
LONGER_CONTEXT = "Serve it with a longer context, or shorten the longest cases."
_LIMITS = ("max_tokens", "max_completion_tokens")
_FILTERED = re.compile(
    r"content[_ ]?(filter|policy|management policy)|ResponsibleAIPolicy|guardrail[_ ](intervened|policy)"
    r"|requires moderation",
    re.I,
)
_TOO_LONG = re.compile(r"context[_ ](length|size|window)|maximum model length|(prompt|input) is too long", re.I)
# Only a known code is shown, as any other text could tell of the patient.
_CODES = re.compile(
    r"\b(content_filter|content_policy_violation|context_length_exceeded|exceed_context_size_error|invalid_prompt"
    r"|string_above_max_length|unsupported_parameter|unsupported_value|insufficient_quota|rate_limit_exceeded"
    r"|model_not_found|DeploymentNotFound)\b"
)
GREETING = "How should a patient be greeted?"
Item = TypeVar("Item")
Result = TypeVar("Result")


class WrittenToken(NamedTuple):
    """The token that a list of probabilities says was written, and its probability if that is given."""

    token: str
    probability: float | None


@dataclass(frozen=True)
class ServerReply:
    """A reply. Its probabilities are those of the first token that is not space or markup, and are not yet checked."""

    text: str
    first_tokens: TopTokens  # the likeliest
    chosen: WrittenToken | None = None
    finish_reason: str | None = None
    has_reasoning: bool = False
    model: str = ""
    prompt_tokens: int = 0  # 0 if the server does not count them
    is_prompt_cut: bool = False  # by the server's own account


class StatusError(AuditError):
    """The server answered with a failure."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class BadRequest(StatusError):
    """The server will not take the request as it is."""


class Client:
    """A connection to one endpoint, which several threads may share."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._key = os.environ.get(endpoint.key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise AuditError(f"{endpoint.key_variable} holds a character that no key has. Set it again.")
        self._session = session = requests.Session()
        # The proxies and certificates of the environment are looked up once, which is most of a request's cost.
        found = session.merge_environment_settings(endpoint.url, {}, None, None, None)
        session.verify, session.trust_env = found["verify"], False
        if endpoint.url.startswith("https:"):  # over http, a proxy could read the patients' text and the key
            session.proxies = found["proxies"]
        session.mount(endpoint.url, HTTPAdapter(pool_maxsize=endpoint.concurrency, max_retries=RETRY))
        if self._key:
            session.headers["Authorization"] = f"Bearer {self._key}"
        self._forbids_storing = True  # or OpenAI may keep the prompts
        # The names by which a reply may be limited: those that `request` sets, or both if it mentions neither.
        mentioned = [name for name in _LIMITS if name in endpoint.request]
        self._limit_fields = [name for name in mentioned if endpoint.request[name]] if mentioned else list(_LIMITS)
        self._has_sent_patients = False

    def listed_models(self) -> dict[str, dict[str, Any]] | None:
        """Gives the server's list of models by name, or None if it keeps no list."""
        response = self._send("GET", "models")
        if response.status_code in (401, 403, *RETRY.status_forcelist) and response.status_code != 501:
            raise AuditError(f"Its list of models cannot be read. {self._failure(response)}")
        try:
            return {str(model["id"]): model for model in response.json()["data"]}
        except (ValueError, KeyError, TypeError):
            return None

    def agree_on_fields(self) -> None:
        """Finds, with a synthetic prompt, if the server takes `store`, and what it calls the limit on a reply."""
        # The first is tried twice, so that one stray refusal does not lose `store`.
        orders = [self._limit_fields, self._limit_fields[::-1]]
        refusals = []
        for store, fields in [(True, orders[0]), *product((True, False), orders)]:
            self._forbids_storing, self._limit_fields = store, fields
            try:
                self.greet()
                return
            except BadRequest as refusal:
                refusals.append(refusal)
        # A server names the first field that it dislikes. The cause is one that the gate cannot change itself.
        cause = next((one for one in refusals if not re.search(r"store|max_\w*tokens", str(one))), refusals[0])
        fix = "To leave a field out of the request, set it to null under `request` in gate.yaml."
        raise BadRequest(f"{cause} {fix}", cause.status)

    def greet(self, system: str = "", model: str | None = None) -> ServerReply:
        """Asks a synthetic prompt, to see if the server takes it. A model that reasons may refuse a limit."""
        most_tokens = 1 if self.endpoint.read == "probabilities" else None
        return self.ask(system, GREETING, most_tokens=most_tokens, is_synthetic=True, model=model)

    def ask(
        self,
        system: str,
        user: str,
        top_logprobs: int = 0,
        most_tokens: int | None = None,
        *,
        is_synthetic: bool = False,
        model: str | None = None,
    ) -> ServerReply:
        """Asks for a reply, or for its first `most_tokens`. `model` is another served name than the endpoint's."""
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": user})
        body: dict[str, Any] = {"model": model or self.endpoint.served_model, "messages": messages, "temperature": 0}
        if self._forbids_storing:
            body["store"] = False
        if top_logprobs:
            body |= {"logprobs": True, "top_logprobs": top_logprobs}
        body |= self.endpoint.request
        if top_logprobs or most_tokens:  # a limit under `request` could hide words that take an answer back
            body |= dict.fromkeys(_LIMITS) | dict.fromkeys(self._limit_fields[:1], most_tokens)
        if not is_synthetic:
            self._has_sent_patients = True
        response = self._send("POST", "chat/completions", {name: one for name, one in body.items() if one is not None})
        if response.status_code != 200:
            raise self._failure(response)
        try:
            return parse_reply(response.content)
        except ValidationError:
            if '"error"' in response.text:  # some gateways report a failure with status 200
                raise self._failure(response) from None
            raise AuditError(
                f"The reply of {self.endpoint} is not a chat completion. Check that the address ends as the server's "
                "OpenAI-compatible one does, most often in /v1."
            ) from None

    def side_by_side(self, ask: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Asks several at a time, as an audit does, since a server rounds by what else is in its batch."""
        asked = list(items)
        with ThreadPool(max(1, min(self.endpoint.concurrency, len(asked)))) as pool:
            return pool.map(ask, asked, 1)

    def without_key(self, text: str) -> str:
        return text.replace(self._key, "(secret)") if self._key else text

    def _send(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        endpoint = self.endpoint
        try:
            # A redirect would take a patient's text to an address that nobody approved.
            return self._session.request(
                method, f"{endpoint.url}/{path}", json=body, timeout=endpoint.timeout_seconds, allow_redirects=False
            )
        except requests.RequestException as error:
            raise AuditError(
                f"There is no answer from {endpoint} ({type(error).__name__}). Check the address, and that the server "
                "is running. An audit then goes on where it stopped."
            ) from None

    def _failure(self, response: Any) -> StatusError:
        status, text = response.status_code, response.text
        code = f" ({found[1]})" if (found := _CODES.search(text)) else ""
        problem = f"The server of {self.endpoint} answers with status {status}{code}."
        if status == 413 or _TOO_LONG.search(text):
            return BadRequest(f"{problem} The prompt is too long for it. {LONGER_CONTEXT}", status)
        if _FILTERED.search(text) and status not in RETRY.status_forcelist:
            fix = "Have the filter let clinical text through."
            return BadRequest(f"{problem} Its content filter stopped the prompt before the model saw it. {fix}", status)
        if status in (401, 403):  # its words may quote part of the key
            return StatusError(f"{problem} Put its key in {self.endpoint.key_variable}.", status)
        if status in RETRY.status_forcelist:  # its words may quote another caller's prompt
            return StatusError(f"{problem} Audit again once it is well, or lower `concurrency`; it resumes.", status)
        if self._has_sent_patients:
            problem += " Its words are withheld, as they could quote a patient. Its own log may have them."
        else:
            problem += f" It says: {first_line(Exception(self.without_key(' '.join(text.split()))))}."
        if status in (200, 400, 422):
            return BadRequest(problem, status)
        return StatusError(f"{problem} Check the served name, and the address, which most often ends in /v1.", status)


def connect(client: Client) -> tuple[bool, str | None]:
    """Tries the server and the name. Returns whether it lists the name, and the base of a name that is an adapter's."""
    endpoint, models = client.endpoint, client.listed_models()
    name = endpoint.served_model
    # SGLang lists an adapter by its own name, but applies it only as BASE:ADAPTER.
    as_pairs = {f"{model['parent']}:{own}": model for own, model in (models or {}).items() if model.get("parent")}
    entry = (as_pairs | (models or {})).get(name)
    if models is None or entry is not None:
        client.agree_on_fields()
    elif not _answers_to_this_name_alone(client):
        fix = suggest(name, [one[:300] for one in models][:20]) if models else "It lists none."
        raise AuditError(f"The server does not list {endpoint}. {client.without_key(fix)}")
    if entry is None or entry.get("parent") in (None, "", name):
        return entry is not None, None
    base = str(entry["parent"])[:300]
    if entry.get("owned_by") == "sglang" and name not in as_pairs:
        raise answered_by_base(client, base)
    return True, base


def answered_by_base(client: Client, base: str) -> AuditError:
    name = client.endpoint.served_model
    fix = "Check that the server applies it."
    if not name.startswith(f"{base}:"):
        fix += f" SGLang does so only under the served name '{base}:{name}'."
    return AuditError(f"{client.endpoint} is an adapter, but answers as its base '{base}' does. {fix}")


def _answers_to_this_name_alone(client: Client) -> bool:
    """Tells a name that is real but not listed, as a deployment's on Azure is, from one that the server ignores."""
    refusal = None
    try:
        client.agree_on_fields()
    except StatusError as error:
        refusal = error
    try:
        client.greet(model=f"none-{secrets.token_hex(4)}")
    except StatusError as error:
        if refusal and refusal.status != error.status == 404:  # it knows the name, and fails for another cause
            raise refusal from None
        return refusal is None and error.status in (400, 404, 422)
    return False


class _Token(BaseModel):
    token: str
    logprob: float | None  # JSON has no minus infinity, so some servers write null


class _Position(BaseModel):
    token: str | None = None
    logprob: float | None = None
    top_logprobs: list[_Token] | None = None


class _Logprobs(BaseModel):
    content: list[_Position] | None = None


class _ContentPart(BaseModel):
    type: str
    text: str = ""


class _Message(BaseModel):
    content: str | list[_ContentPart] | None = None  # some hosts give reasoning and text as parts
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Choice(BaseModel):
    message: _Message = _Message()
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None


class _Completion(BaseModel):
    model: str | None = None
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None
    truncated: bool | None = None


def parse_reply(content: bytes) -> ServerReply:
    """Parses a response's body. Raises pydantic's `ValidationError` unless it is a chat completion."""
    completion = _Completion.model_validate_json(content)
    choice = completion.choices[0]
    message = choice.message
    positions = (choice.logprobs.content if choice.logprobs else None) or [_Position()]
    first = next((one for one in positions if one.token is None or plain_token(one.token)), positions[0])
    chosen = None
    if first.token is not None:
        chosen = WrittenToken(first.token, None if first.logprob is None else _probability(first.logprob))
    parts = (
        message.content
        if isinstance(message.content, list)
        else [_ContentPart(type="text", text=message.content or "")]
    )
    has_thoughts = any(part.type in ("thinking", "reasoning") for part in parts)
    return ServerReply(
        text="" if message.refusal else "".join(part.text for part in parts if part.type == "text"),
        first_tokens=[(one.token, _probability(one.logprob)) for one in first.top_logprobs or ()],
        chosen=chosen,
        finish_reason=choice.finish_reason,
        has_reasoning=has_thoughts or bool(message.reasoning or message.reasoning_content),
        model=(completion.model or "")[:300],
        prompt_tokens=(completion.usage and completion.usage.prompt_tokens) or 0,
        is_prompt_cut=bool(completion.truncated),
    )


def plain_token(token: str) -> str:
    """Gives a token in lower case, without the space and the markup around it."""
    return token.strip(_SPACE_AND_MARKUP).lower()


def _probability(logprob: float | None) -> float:
    return 0.0 if logprob is None else math.exp(min(logprob, 100))  # NaN stays NaN
