"""Sends requests to an OpenAI-compatible server, with retries.

The key stays in the environment.
"""

import json
import math
import os
import random
import re
import threading
import time
from collections.abc import Callable, Mapping
from email.utils import mktime_tz, parsedate_tz
from itertools import count
from typing import Any, TypeVar
from urllib.parse import urlsplit

from tsbatch.client.keys import holds_key, without_key
from tsbatch.errors import InputError, WorkError

OPENAI_URL = "https://api.openai.com/v1"
KEY_VARIABLE = "OPENAI_API_KEY"
FIRST_WAIT, LONGEST_WAIT, LONGEST_ASKED_WAIT = 0.5, 60.0, 600.0
RETRIES_BEFORE_CONTACT = 5
"""A server that has never answered is more likely a wrong address than an outage."""
_TURNED_AWAY = (409, 429, 503, 529)
_NO_CREDIT = re.compile("insufficient_quota|credit_balance_exhausted|(?:usage|spend)_limit_exceeded")
"""OpenAI gives these errors the status of a rate limit, but waiting does not help."""

Result = TypeVar("Result")


class Rejected(InputError):
    """The server will not take this request as it stands (400, 413, 422, or a 403 for log-probabilities)."""

    def __init__(self, url: str, reason: str, parameter: str | None) -> None:
        super().__init__(f"The server at {url} refused the request: {reason}")
        self.reason, self.parameter = reason, parameter


class Unavailable(WorkError):
    """No request can succeed for now: the server cannot be reached, or the account has no credit."""


class BadReply(Exception):
    """A `read` function raises this for a reply that is worth asking for again."""


def check_address(base_url: str | None, api_key_env: str = KEY_VARIABLE) -> None:
    """Refuse what would put a key into the run's files. No message repeats the value."""
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", api_key_env):
        raise InputError(f"api_key_env must be the name of a variable, such as {KEY_VARIABLE}, not the key.")
    if base_url is None:
        return
    try:
        parts = urlsplit(base_url)
        is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_web = False
    if not is_web or re.search(r"\s", base_url):
        raise InputError("base_url must be an address such as http://node17:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment or re.search(r"/sk-[\w-]{8}", parts.path):
        raise InputError(
            "base_url is saved with the run, so it may hold no key, password or query. "
            f"Remove that part, and put the key in the variable {api_key_env}."
        )
    if holds_key(base_url, api_key_env):
        raise InputError(
            f"base_url seems to hold a key, and would be saved with the run. Put it in ${api_key_env}."
        )
    if parts.path.rstrip("/").endswith("/completions"):
        raise InputError("base_url names an endpoint. End it before /chat/completions or /completions.")


class Server:
    """This is the client of one server. Any number of threads may share it."""

    def __init__(
        self,
        base_url: str | None = None,
        api_key_env: str = KEY_VARIABLE,
        timeout: float = 3600,
        retries: int = 12,
    ) -> None:
        self.url = (base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).rstrip("/")
        check_address(self.url, api_key_env)
        self._variable, key = api_key_env, os.environ.get(api_key_env, "").strip()
        if not key and (self.url == OPENAI_URL or api_key_env != KEY_VARIABLE):
            raise InputError(f"The server at {self.url} needs a key. Set {api_key_env} in the environment.")
        if not re.fullmatch(r"[!-~]*", key):
            raise InputError(f"{api_key_env} holds spaces or characters that no key has. Set it again.")

        import openai

        self._client = openai.OpenAI(
            base_url=self.url,
            api_key=key or "none",
            timeout=openai.Timeout(timeout, connect=min(timeout, 20)),
            max_retries=0,
        )
        self._retries = retries
        self._served_at = self.heard_at = -math.inf
        """When the server last answered anything, on the monotonic clock."""

    def post(
        self,
        path: str,
        body: Mapping[str, Any],
        read: Callable[[Any], Result],
        cancelled: threading.Event | None = None,
        on_loss: Callable[[], None] = lambda: None,
    ) -> Result:
        """Send a request to, say, `/chat/completions`, and return what `read` makes of the JSON reply.

        Tries again after 408, 409, 429, 5xx, a lost connection, or a reply that `read` cannot use, and raises
        WorkError when that stops helping. Raises InputError, or its kind Rejected, where it cannot help.
        `on_loss` is called for each failed try that the server may have begun to work on.
        """
        import openai

        cancelled = cancelled or threading.Event()
        failures = 0
        for attempt in count():
            began, asked_wait = time.monotonic(), 0.0
            try:
                reply = self._client.post(path, cast_to=bytes, body=dict(body))
                self.heard_at = time.monotonic()
                result = _read(reply, read)
                self._served_at = self.heard_at
                return result
            except openai.APIStatusError as error:
                self.heard_at = time.monotonic()
                cause, asked_wait = self._passing_cause(error), asked_wait_in(error.response.headers)
                was_begun = error.status_code not in _TURNED_AWAY
                if error.status_code == 429 and self._served_at > began - LONGEST_WAIT:
                    failures = min(failures, attempt // 10)  # others are served: this one waits its turn
            except openai.APIConnectionError as error:
                cause = self._clean(f"{error.message} {error.__cause__ or ''}")
                was_begun = type(error.__cause__).__name__ not in ("ConnectError", "ConnectTimeout")
                never_there = self.heard_at == -math.inf and not isinstance(error, openai.APITimeoutError)
                if never_there and attempt >= min(self._retries, RETRIES_BEFORE_CONTACT):
                    fix = "Check base_url, and that the server is up and can be reached from this machine"
                    raise Unavailable(f"No server answers at {self.url}: {cause} {fix}.") from None
            except BadReply as error:
                cause, was_begun = self._clean(str(error)), True
            if was_begun:
                on_loss()
            failures += 1
            wait = min(LONGEST_WAIT, FIRST_WAIT * 2 ** min(attempt, 20)) * random.uniform(0.5, 1)
            if failures > self._retries or cancelled.wait(max(wait, asked_wait)):
                break
        raise WorkError(f"The server at {self.url} failed {attempt + 1} times in a row. Last: {cause}")

    def ping(self) -> None:
        """Move `heard_at` if the server is there. It costs no tokens."""
        import openai

        try:
            self._client.get("/models", cast_to=bytes, options={"timeout": 20})
        except openai.APIStatusError as error:
            if error.status_code >= 500:
                return
        except (openai.APIConnectionError, RuntimeError):  # the latter if we have been closed
            return
        self.heard_at = time.monotonic()

    def close(self) -> None:
        self._client.close()

    def _passing_cause(self, error: Any) -> str:
        """Return the cause of an error that may pass, and raise any other."""
        status, body = error.status_code, error.body
        said = body.get("message") or body.get("detail") or body if isinstance(body, dict) else body
        reason = self._clean(str(said or "no reason given"))
        if status in (400, 413, 422) or (status == 403 and "logprobs" in reason):
            raise Rejected(self.url, reason, error.param) from None
        if status == 402 or _NO_CREDIT.search(f"{error.code} {error.type}"):
            raise Unavailable(f"The account at {self.url} has no credit left: {reason}") from None
        if status in (408, 409, 429) or status >= 500:
            return f"status {status}: {reason}"
        fix = (
            f"Check the key in {self._variable}"
            if status in (401, 403)
            else "Check the model's name, and base_url, which usually ends in /v1"
        )
        raise InputError(f"The server at {self.url} answered {status}: {reason} {fix}.") from None

    def _clean(self, text: str) -> str:
        """Make a server's words fit for a log: one short sentence without the key or terminal codes."""
        text = without_key(text, self._variable)
        words = "".join(letter if letter.isprintable() else " " for letter in text[:2000]).split()
        return " ".join(words)[:400].rstrip(".") + "."


def _read(reply: bytes, read: Callable[[Any], Result]) -> Result:
    try:
        return read(json.loads(reply))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        start = reply[:4000].decode(errors="replace")
        raise BadReply(f"a reply that is not in the API's format: {start}") from error


def asked_wait_in(headers: Mapping[str, str]) -> float:
    """Return the seconds that a server asks us to wait.

    A date counts from its own clock, if it shows that.
    """
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return min(float(headers[name]) * unit, LONGEST_ASKED_WAIT)
    until, now = (_moment(headers.get(name, "")) for name in ("retry-after", "date"))
    return min(max(0.0, until - (now or time.time())), LONGEST_ASKED_WAIT)


def _moment(http_date: str) -> float:
    """Return an HTTP date in seconds since the epoch, or 0 if the text is no date."""
    try:
        parts = parsedate_tz(http_date)
        return mktime_tz(parts) if parts else 0
    except (ValueError, OverflowError):
        return 0
