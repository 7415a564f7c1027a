import socket
import threading

import pytest
from grids import write_grid
from sklearn.datasets import _openml

from gpq.engine import InputError
from gpq.service import submit


@pytest.mark.parametrize("answer", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{", b"?\n"])
def test_a_server_that_stalls_is_an_error_and_not_a_hang(command, tmp_path, monkeypatch, answer):
    def stall():
        while (client := server.accept()[0]).recv(4096):
            clients.append(client)
            client.sendall(answer)
        client.close()

    clients = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setattr(
            _openml, "_DATA_INFO", f"http://127.0.0.1:{server.getsockname()[1]}/{{}}"
        )
        monkeypatch.setattr("gpq.service.tables._files._SILENCE_SECONDS", 0.1)
        monkeypatch.setattr(_openml.time, "sleep", lambda _seconds: None)
        monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=stall, daemon=True)
        thread.start()
        with pytest.raises(InputError, match="openml:531 could not be fetched"):
            submit(write_grid('source = "openml:531"'))
        socket.create_connection(server.getsockname()).close()
        thread.join()
    assert clients
    for client in clients:
        client.close()
    assert socket.getdefaulttimeout() is None
