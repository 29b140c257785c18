"""A Hugging Face Hub on loopback, which the real client is pointed at."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants, hf_api

_API = re.compile(r"/api/models/(?P<repository>[^/]+/[^/]+)(/(?P<verb>revision|tree)/(?P<revision>[^/]+))?")
_FILE = re.compile(r"/(?P<repository>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<name>.+)")


class Hub:
    def __init__(self):
        self.commits = {}  # the files of each, by repository and commit
        self.branches = {}  # the commit of each, by repository and branch

    def publish(self, repository, files, branch="main"):
        """Returns the commit. A file's content is bytes, or else is written as JSON."""
        files = {name: each if isinstance(each, bytes) else json.dumps(each).encode() for name, each in files.items()}
        commit = hashlib.sha1(repr((repository, files)).encode()).hexdigest()
        self.commits[repository, commit] = files
        self.branches[repository, branch] = commit
        return commit

    def answer(self, path):
        """The commit and the body. Raises LookupError for what is not there."""
        asked = (_FILE.fullmatch(path) or _API.fullmatch(path)).groupdict()
        repository, revision = asked["repository"], asked["revision"] or "main"
        commit = self.branches.get((repository, revision), revision)
        files = self.commits[repository, commit]
        if "name" in asked:
            return commit, files[asked["name"]]
        tree = [{"type": "file", "path": name, "size": len(body), "oid": _tag(body)} for name, body in files.items()]
        about = {"id": repository, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        return commit, json.dumps(tree if asked["verb"] == "tree" else about).encode()


def _tag(body):
    return hashlib.sha1(body).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        try:
            commit, body = self.server.hub.answer(unquote(urlsplit(self.path).path))
        except LookupError:
            return self.send_error(404)
        self.send_response(200)
        for name, value in {"X-Repo-Commit": commit, "ETag": _tag(body), "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        return self.wfile.write(body if self.command == "GET" else b"")

    def do_HEAD(self):
        self.do_GET()


@contextmanager
def local_hub(cache, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.hub = Hub()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(hf_api.api, "endpoint", address)
        monkeypatch.setenv("HF_HUB_CACHE", str(cache))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.hub
        finally:
            server.shutdown()
