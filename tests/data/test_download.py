"""Downloads, against a server on the loopback interface, and the cache that holds them."""

import hashlib
import io
import shutil
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import fake_datasets as fake
import pytest

from lightning_rvsml.core import cache, errors
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.datasets import has, sad
from lightning_rvsml.data.datasets.has_format import content_digest


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.body) + self.server.withheld))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *args):
        pass


@pytest.fixture(params=["sad", "has"])
def server(request, tmp_path, monkeypatch):
    """Serves a small copy of one dataset; `module` is the DataModule that downloads from it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.withheld = 0, 200, 0
        if request.param == "sad":
            home, server.module, kind = sad, sad.SpokenArabicDigit, "zip"
            server.folder = fake.write_sad(tmp_path / "packed")
        else:
            home, server.module, kind = has, has.HAS, "gztar"
            server.folder = fake.write_has(tmp_path / "packed" / "tctodd")
        server.pack = lambda: Path(
            shutil.make_archive(tmp_path / "archive", kind, tmp_path / "packed")
        ).read_bytes()
        server.body = server.pack()
        digest = (
            hashlib.sha256(server.body).hexdigest()
            if home is sad
            else content_digest(server.folder)
        )
        url = f"http://127.0.0.1:{server.server_port}/archive"
        monkeypatch.setattr(home, "_SOURCE", replace(home._SOURCE, url=url, sha256=digest))
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def folders():
    return [path.name for path in cache.cache_folder().iterdir() if path.is_dir()]


def test_downloads_once_in_prepare_data(server):
    server.module().prepare_data()
    assert server.requests == 1
    assert (
        server.module().load()["test"].ids == server.module(root=server.folder).load()["test"].ids
    )
    assert server.requests == 1


def test_a_missing_root_is_never_downloaded(server, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        server.module(root=tmp_path / "absent").prepare_data()
    assert server.requests == 0


@pytest.mark.parametrize("fault", ["status", "dropped", "truncated", "page", "altered"])
def test_a_failure_gives_one_message_and_keeps_nothing(server, fault):
    good, cause = server.body, "SHA-256|does not unpack"
    if fault == "status":
        server.status, cause = 404, "HTTP 404"
    elif fault == "dropped":
        server.body, server.withheld, cause = good[:500], len(good) - 500, "connection"
    elif fault == "truncated":
        server.body = good[:500]
    elif fault == "page":
        server.body = b"<html>Sign in</html>"
    else:
        path = min(server.folder.rglob("*.t??"))
        path.write_text(path.read_text().replace("1", "2", 1))
        server.body, cause = server.pack(), "SHA-256"
    with pytest.raises(InputError, match=rf"Could not download http.*({cause}).*--data\.root"):
        server.module().prepare_data()
    assert folders() == []
    server.body, server.status, server.withheld = good, 200, 0
    assert server.module().load()["train"].ids


def test_an_archive_writes_nothing_outside_its_folder(server):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("../outside"))
    server.body = packed.getvalue()
    with pytest.raises(InputError, match=r"SHA-256|does not unpack"):
        server.module().prepare_data()
    assert not list(cache.cache_folder().rglob("outside"))


def test_a_killed_build_is_not_mistaken_for_complete():
    # Loading the two files by path spares the child the import of torch.
    script = f"""
import os, runpy, sys, types
errors = types.SimpleNamespace(**runpy.run_path({errors.__file__!r}))
sys.modules["lightning_rvsml.core.errors"] = errors
def build(folder):
    (folder / "half").touch()
    os._exit(9)
runpy.run_path({cache.__file__!r})["cached"]("entry", build)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert folders() == [".entry.partial"]
    entry = cache.cached("entry", lambda folder: (folder / "whole").touch())
    assert [path.name for path in entry.iterdir()] == ["whole"] and folders() == ["entry"]


def test_simultaneous_callers_build_once():
    builds, together = [], threading.Barrier(4)

    def call(_):
        together.wait()
        return cache.cached("entry", lambda folder: builds.append(fake.write_sad(folder)))

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(call, range(4)))) == len(builds) == 1


def test_an_unusable_cache_folder_names_the_variable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RVSML_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(InputError, match="RVSML_CACHE"):
        cache.cached("entry", print)
