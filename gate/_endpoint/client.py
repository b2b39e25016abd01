"""Sends one prompt to a server. No message quotes a key, or what a server said of a patient's prompt."""

import math
import os
from dataclasses import dataclass
from typing import Any

import requests
from pydantic import BaseModel, Field, ValidationError
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from gate._endpoint.settings import Endpoint
from gate.errors import AuditError, first_line, suggest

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


class Refused(AuditError):
    """The server will not take the request as it is."""


@dataclass(frozen=True)
class Reply:
    """What a server said to one prompt."""

    model: str
    text: str
    is_cut: bool  # it was stopped before its end
    first_tokens: list[tuple[str, float]]  # the likeliest, each with its probability
    prompt_tokens: int


class _Token(BaseModel):
    token: str
    logprob: float | None = Field(le=0.001)  # JSON has no minus infinity, so some servers write null


class _Position(BaseModel):
    top_logprobs: list[_Token] | None = None


class _Logprobs(BaseModel):
    content: list[_Position] | None = None


class _Message(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    message: _Message = _Message()
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int = 0


class _Completion(BaseModel):
    model: str = ""
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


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

    def require_listed(self) -> None:
        """Raises if the server lists its models without this one. llama.cpp would answer under any name."""
        response = self._send("GET", "models")
        if response.status_code in (401, 403, *RETRY.status_forcelist) and response.status_code != 501:
            raise AuditError(f"Its list of models cannot be read. {self._failure(response, is_synthetic=True)}")
        try:
            names = [str(model["id"])[:300] for model in response.json()["data"]]
        except (ValueError, KeyError, TypeError):
            return  # it keeps no list
        if self.endpoint.served_model not in names:
            fix = suggest(self.endpoint.served_model, names[:20]) if names else "It lists none."
            raise AuditError(f"The server does not list {self.endpoint}. {self._without_key(fix)}")

    def ask(self, system: str, user: str, top_logprobs: int, *, is_synthetic: bool = False) -> Reply:
        """Asks for the likeliest first tokens, or with 0 of them for the whole answer."""
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": user})
        body: dict[str, Any] = {"model": self.endpoint.served_model, "messages": messages, "temperature": 0}
        if top_logprobs:
            body |= {"max_tokens": 1, "logprobs": True, "top_logprobs": top_logprobs}
        response = self._send("POST", "chat/completions", body | self.endpoint.request)
        if response.status_code != 200:
            raise self._failure(response, is_synthetic)
        try:
            return _reply(_Completion.model_validate_json(response.content))
        except ValidationError:
            raise AuditError(
                f"The reply of {self.endpoint} is not a chat completion. Check that the address ends as the server's "
                "OpenAI-compatible one does, most often in /v1."
            ) from None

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

    def _failure(self, response: Any, is_synthetic: bool) -> AuditError:
        status = response.status_code
        problem = f"The server of {self.endpoint} answers with status {status}."
        if status in (401, 403):  # its words may quote part of the key
            return AuditError(f"{problem} Put its key in {self.endpoint.key_variable}.")
        if is_synthetic:
            problem += f" It says: {first_line(Exception(self._without_key(' '.join(response.text.split()))))}."
        if status in RETRY.status_forcelist:
            return AuditError(f"{problem} Audit again once it is well, or lower `concurrency`; the audit resumes.")
        if status in (400, 422):
            if not is_synthetic:
                problem += " Its words are withheld, as they could quote a patient. The prompt may be too long for it."
            return Refused(problem)
        return AuditError(f"{problem} Check the served name, and the address, which most often ends in /v1.")

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "(secret)") if self._key else text


def _reply(completion: _Completion) -> Reply:
    choice = completion.choices[0]
    positions = choice.logprobs.content if choice.logprobs else None
    listed = positions[0].top_logprobs if positions else None
    return Reply(
        model=completion.model[:300],
        text=choice.message.content or "",
        is_cut=choice.finish_reason in ("length", "content_filter"),
        first_tokens=[(one.token, 0.0 if one.logprob is None else math.exp(one.logprob)) for one in listed or ()],
        prompt_tokens=completion.usage.prompt_tokens if completion.usage else 0,
    )
