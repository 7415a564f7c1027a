import os
import signal

import pytest

from gpq.engine import InputError
from gpq.service.workers._broker import QUEUE, Broker, BrokerError


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "amqp://:hunter2@127.0.0.1",
        "redis://:hunter2",
        "redis://:hunter2/x@127.0.0.1/0",
        "redis://:hunter2#x@127.0.0.1/0",
        "redis://:hunter2;x@127.0.0.1/0",
        "redis://127.0.0.1/0?password=hunter2",
    ],
)
def test_a_malformed_url_is_refused_and_not_repeated(url):
    with pytest.raises(InputError, match="cannot be read") as caught:
        Broker(url)
    assert "hunter2" not in str(caught.value)


def test_wake_ups_do_not_pile_up(redis_server):
    url = redis_server.url.removesuffix("0") + "1"  # which no worker listens to
    for count in (3, 2, 0, 4):
        Broker(url).wake(count)
    with redis_server.client() as client:
        client.select(1)
        assert client.llen(QUEUE) == 4


def test_a_frozen_server_is_an_error_and_not_a_hang(redis_server, monkeypatch):
    monkeypatch.setattr("gpq.service.workers._broker._TIMEOUT_SECONDS", 0.3)
    redis_server.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(BrokerError) as caught:
            Broker(redis_server.url).wake(1)
    finally:
        redis_server.process.send_signal(signal.SIGCONT)
    assert redis_server.password not in str(caught.value)


@pytest.mark.parametrize(
    "option", ["ssl_typo=1", "ssl_cert_reqs=requierd", "ssl_ca_certs=/no/such/file", "timeout=1"]
)
def test_a_bad_option_is_refused_before_connecting(option):
    with pytest.raises(InputError, match="broker URL") as caught:
        Broker(f"rediss://:hunter2@127.0.0.1/0?{option}")
    assert "hunter2" not in str(caught.value)


def test_another_projects_celery_variables_are_ignored_and_kept(redis_server, monkeypatch):
    first, other = (redis_server.url.removesuffix("0") + number for number in "23")
    for name in "BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND":
        monkeypatch.setenv(f"CELERY_{name}", other)
    for name in "CONFIG_MODULE", "LOADER":
        monkeypatch.setenv(f"CELERY_{name}", "no_such_module")
    Broker(first).wake(2)
    assert os.environ["CELERY_BROKER_WRITE_URL"] == other
    with redis_server.client() as client:
        client.select(2)
        assert client.llen(QUEUE) == 2
        client.select(3)
        assert client.keys() == []
