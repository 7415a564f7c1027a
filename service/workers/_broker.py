"""Celery on Redis. A message only wakes an idle process; the database says what there is to do."""

import logging
import os
import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit
from uuid import uuid4

from gpq.engine._errors import GpqError, InputError

QUEUE = "gpq"
_TASK = "gpq.wake"
_TIMEOUT_SECONDS = 3
_TLS_FILES = "ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile"
_TLS_TEXTS = "ssl_ca_data", "ssl_ciphers", "ssl_password"
_CERTIFICATES = "required", "optional", "none"
_TLS_CHOICES = {
    "ssl_cert_reqs": (*_CERTIFICATES, *(f"CERT_{choice.upper()}" for choice in _CERTIFICATES)),
    "ssl_check_hostname": ("true", "false", "True", "False"),
}


class BrokerError(GpqError):
    """The broker cannot be reached or used."""


class BrokerLoginError(BrokerError):
    """The broker answers, and refuses the password."""


def broker_url(url: str | None) -> str:
    """The given URL, else the environment's. Empty means that there is no fleet."""
    return os.environ.get("GPQ_BROKER_URL", "") if url is None else url


def broker_of(url: str | None) -> "Broker | None":
    url = broker_url(url)
    return Broker(url) if url else None


def _check_option(scheme: str, key: str, value: str) -> None:
    """Celery fails on an unknown option, and takes a mistyped choice as "check nothing"."""
    known = [*_TLS_CHOICES, *_TLS_FILES, *_TLS_TEXTS]
    if scheme != "rediss" or key not in known:  # the key may be part of a password
        raise InputError(
            "An option of the broker URL cannot be read. Only rediss:// takes options after a ?, "
            f"and these are {', '.join(known)}. In a password, write ? as %3F."
        )
    if key in _TLS_CHOICES and value not in _TLS_CHOICES[key]:
        raise InputError(f"In the broker URL, {key} must be one of {', '.join(_TLS_CHOICES[key])}.")
    if key in _TLS_FILES and not os.access(Path(value), os.R_OK):
        raise InputError(f"In the broker URL, {key} names no file that can be read. Correct it.")


def _transport_options() -> dict[str, object]:
    limits = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _TIMEOUT_SECONDS)
    return {**limits, "socket_keepalive": True}


@contextmanager
def _without_celery_variables() -> Iterator[None]:
    """They are meant for another project, and Celery puts them before any setting of ours."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("CELERY_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


class Broker:
    """Connects on use, and never shows its password. Its libraries are imported only then."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            self.label = f"{parts.scheme}://{parts.hostname}:{parts.port or 6379}{parts.path}"
            options = parse_qs(parts.query, keep_blank_values=True)
            readable = (
                parts.scheme in ("redis", "rediss")
                and parts.hostname
                and re.fullmatch(r"/?[0-9]*", parts.path)
                and not parts.fragment
                and ";" not in url  # Celery would split it there into several URLs
            )
        except ValueError:
            readable = False
        if not readable:
            # The URL is not repeated: in a malformed one the password could be anywhere.
            raise InputError(
                "The broker URL cannot be read. Write redis://:PASSWORD@HOST:PORT/0, with any of "
                "/ ? # ; in the password percent-encoded."
            )
        for key, values in options.items():
            _check_option(parts.scheme, key, values[0])
        self._url = url
        self._password = parts.password or ""
        self._tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED} if parts.scheme == "rediss" else None

    def wake(self, count: int) -> None:
        """See that `count` wake-ups are waiting. With 0, this only tests the connection."""
        from kombu import Connection  # Celery's own transport; all of Celery takes 0.1 s more
        from kombu.exceptions import KombuError
        from redis import AuthenticationError, RedisError

        options = _transport_options()
        try:
            with Connection(self._url, ssl=self._tls, transport_options=options) as connection:
                connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
                waiting = connection.default_channel.queue_declare(QUEUE).message_count
                for _ in range(count - waiting):
                    # Celery's message protocol 2: arguments, keywords and follow-up tasks.
                    headers = {"task": _TASK, "id": str(uuid4())}
                    connection.Producer().publish([[], {}, {}], QUEUE, headers=headers)
        except (KombuError, RedisError, OSError) as error:
            kind = BrokerLoginError if isinstance(error, AuthenticationError) else BrokerError
            cause = self._hide_password(str(error)).rstrip(".")
            raise kind(f"Cannot use the broker {self.label}: {cause}.") from None

    @_without_celery_variables()
    def serve(self, on_wake: Callable[[], None]) -> None:
        """Be a Celery worker that calls `on_wake` in this process, for as long as it lives."""
        # Celery's messages quote the URL, and the parent process reports on the broker anyway.
        for name in ("celery", "kombu"):
            logging.getLogger(name).addHandler(logging.NullHandler())
            logging.getLogger(name).propagate = False

        @self._app.task(name=_TASK, shared=False, lazy=False)
        def wake() -> None:
            on_wake()

        self._app.set_current()
        # Unlike Celery's command, its controller leaves signals and logging alone.
        self._app.WorkController(
            pool_cls="solo",
            concurrency=1,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        ).start()

    @cached_property
    def _app(self) -> Any:
        from celery import Celery

        app = Celery("gpq", set_as_current=False)
        app.conf.update(
            broker_url=self._url,
            broker_use_ssl=self._tls,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_transport_options=_transport_options(),
            accept_content=["json"],
            task_default_queue=QUEUE,
            task_ignore_result=True,
            # No limit: one acknowledgement lost in an outage would fill a limit of 1 for good.
            # Nothing is hoarded, as a process fetches no messages while it computes.
            worker_prefetch_multiplier=0,
            worker_enable_remote_control=False,
            worker_cancel_long_running_tasks_on_connection_loss=True,  # unset, Celery warns
        )
        return app

    def _hide_password(self, text: str) -> str:
        for secret in filter(None, (self._password, unquote(self._password))):
            text = text.replace(secret, "***")
        return text
