"""Sends one prompt to a server. No message quotes a key, or what a server said once it could know of a patient."""

import os
import re
from collections.abc import Callable, Iterable
from itertools import product
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

import requests
from pydantic import ValidationError
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from gate._endpoint.reply import Reply, parse_reply
from gate._endpoint.settings import Endpoint
from gate.errors import AuditError, first_line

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


class StatusError(AuditError):
    """The server answered with a failure."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Refused(StatusError):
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
            except Refused as refusal:
                refusals.append(refusal)
        # A server names the first field that it dislikes. The cause is one that the gate cannot change itself.
        cause = next((one for one in refusals if not re.search(r"store|max_\w*tokens", str(one))), refusals[0])
        fix = "To leave a field out of the request, set it to null under `request` in gate.yaml."
        raise Refused(f"{cause} {fix}", cause.status)

    def greet(self, system: str = "", model: str | None = None) -> Reply:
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
    ) -> Reply:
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
            return Refused(f"{problem} The prompt is too long for it. {LONGER_CONTEXT}", status)
        if _FILTERED.search(text) and status not in RETRY.status_forcelist:
            fix = "Have the filter let clinical text through."
            return Refused(f"{problem} Its content filter stopped the prompt before the model saw it. {fix}", status)
        if status in (401, 403):  # its words may quote part of the key
            return StatusError(f"{problem} Put its key in {self.endpoint.key_variable}.", status)
        if status in RETRY.status_forcelist:  # its words may quote another caller's prompt
            return StatusError(f"{problem} Audit again once it is well, or lower `concurrency`; it resumes.", status)
        if self._has_sent_patients:
            problem += " Its words are withheld, as they could quote a patient. Its own log may have them."
        else:
            problem += f" It says: {first_line(Exception(self.without_key(' '.join(text.split()))))}."
        if status in (200, 400, 422):
            return Refused(problem, status)
        return StatusError(f"{problem} Check the served name, and the address, which most often ends in /v1.", status)
