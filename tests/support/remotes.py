"""Remotes on loopback, each of which a test can look into, tamper with, stop and start again."""

import json
import os
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from store.disk import unique_name, write_whole
from store.processes import Tethered
from tests.support.processes import eventually

PASSWORD = "s3cr3t/pass word"
LOGIN = "team:s3cr3t%2Fpass%20word"


def free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Place:
    """An empty remote on a server. `files` reaches what it holds, with no check in between."""

    def __init__(self, server, url, files):
        self.server = server
        self.url = url
        self.files = files

    def names(self, part=""):
        return sorted(each["path"] for each in self.files.list(f"v1/{part}").collect())

    def read(self, name):
        return bytes(self.files.get(name).bytes())

    def flip(self, name):
        data = self.read(name)
        self.files.put(name, data[:-1] + bytes([data[-1] ^ 1]))


class Folder:
    """It stops as a network share does: the mount point is no longer a way in."""

    environment = {}

    def __init__(self, root):
        self._root, self._mount, self._disk = root, root / "mount", root / "disk"
        self._disk.mkdir()

    def place(self):
        name = unique_name()
        for folder in (self._root / name, self._disk / name / "v1"):
            folder.mkdir(parents=True)
        (self._root / name / "v1").symlink_to(self._mount / name / "v1")
        return Place(self, (self._root / name).as_uri(), LocalStore(self._disk / name))

    def start(self):
        self._point_at(self._disk)

    def stop(self):
        self._point_at(os.devnull)

    close = stop

    def _point_at(self, target):
        (link := self._mount.with_name("link")).symlink_to(target)
        link.replace(self._mount)


class _Daemon:
    """A program that listens on a port, and is stopped by `kill -9`."""

    def __init__(self, command, port, folder):
        self._command, self._port, self._folder = command, port, folder
        self._child = None

    def start(self):
        if self._child is None:
            with (self._folder / f"{self._port}.log").open("ab") as log:
                self._child = Tethered(self._command, cwd=self._folder, stdout=log, stderr=subprocess.STDOUT)
            eventually(lambda: listens(self._port))

    def stop(self):
        if child := self._child:
            self._child = None
            child.kill()
            eventually(lambda: not listens(self._port))

    close = stop


class Nginx(_Daemon):
    """WebDAV's PUT behind a password, as docs/sharing.md sets it up."""

    environment = {}

    def __init__(self, root):
        (port,) = free_ports(1)
        self._root, self._url = root, f"http://{LOGIN}@127.0.0.1:{port}"
        (root / "passwords").write_text(f"team:{{PLAIN}}{PASSWORD}\n")
        drafts = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (root / "nginx.conf").write_text(f"""
            {"user root;" if os.geteuid() == 0 else ""} daemon off; master_process off;
            pid {root}/pid; error_log stderr;
            events {{}}
            http {{
                access_log off; {"".join(f"{kind}_temp_path {root}/{kind};" for kind in drafts)}
                server {{
                    listen 127.0.0.1:{port}; root {root}/www;
                    auth_basic bfcl; auth_basic_user_file {root}/passwords;
                    dav_methods PUT; create_full_put_path on; client_max_body_size 0;
                }}
            }}
        """)
        super().__init__(["nginx", "-e", "stderr", "-p", root, "-c", root / "nginx.conf"], port, root)

    def place(self):
        name = unique_name()
        return Place(self, f"{self._url}/{name}", LocalStore(self._root / "www" / name, mkdir=True))


class SeaweedFS(_Daemon):
    """What stops and starts is the S3 gateway. The storage behind it takes long to start, and stays up."""

    def __init__(self, root):
        ports = iter(free_ports(8))
        parts = {part: (next(ports), next(ports)) for part in ("master", "volume", "filer", "s3")}
        filer, (port, grpc) = parts["filer"], parts.pop("s3")
        # Static keys and a loopback endpoint: no client has cause to look for a cloud.
        self.environment = {
            "AWS_ACCESS_KEY_ID": "team",
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        }
        keys = {"accessKey": "team", "secretKey": PASSWORD}
        identity = {"name": "team", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (root / "s3.json").write_text(json.dumps({"identities": [identity]}))
        storage = "weed server -filer -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -dir=. "
        storage += "-master.volumeSizeLimitMB=64 -volume.max=20 -filer.localSocket=filer.sock "
        storage += " ".join(f"-{part}.port={a} -{part}.port.grpc={b}" for part, (a, b) in parts.items())
        self._storage = _Daemon(storage.split(), filer[0], root)
        self._storage.start()
        gateway = (
            f"weed s3 -ip.bind=127.0.0.1 -port={port} -port.grpc={grpc} -port.iceberg=0 -config=s3.json "
        )
        gateway += f"-filer=127.0.0.1:{filer[0]}.{filer[1]} -localSocket=s3.sock"
        super().__init__(gateway.split(), port, root)

    def start(self):
        super().start()
        eventually(self._takes_writes)

    def close(self):
        self.stop()
        self._storage.stop()

    def place(self):
        name = unique_name()
        return Place(self, f"s3://cache/{name}", self._files(name))

    def _files(self, prefix):
        config = {name.lower(): value for name, value in self.environment.items()}
        options = {"allow_http": True, "timeout": timedelta(seconds=30)}
        return S3Store("cache", prefix=prefix, config=config, client_options=options)

    def _takes_writes(self):
        with suppress(BaseError, OSError):
            return self._files("probe").put("probe", os.urandom(4096))  # It also makes the bucket.


class _WebFolder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path = self._begin()
        data = path.read_bytes() if path.is_file() else None
        self._head(404 if data is None else 200, len(data or b""))
        if data and self.command == "GET":
            self.server.send(self, data)

    do_HEAD = do_GET

    def do_PUT(self):
        path = self._begin()
        write_whole(path, self.rfile.read(int(self.headers["Content-Length"])), scratch=self.server.root)
        self._head(201, 0)

    def log_message(self, *_):
        pass

    def _begin(self):
        name = unquote(self.path.partition("?")[0]).lstrip("/")
        self.server.requests.append((self.command, name))
        time.sleep(self.server.delay_s)
        return self.server.root / name

    def _head(self, status, length):
        self.send_response(self.server.status or status)
        self.send_header("Content-Length", str(length))
        self.send_header("ETag", '"1"')  # The clients of buckets ask for these two.
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()


class _WebServer(ThreadingHTTPServer):
    request_queue_size = 512
    delay_s = 0  # Added to each request.
    status = None  # Given in place of the true one.

    @staticmethod
    def send(handler, data):
        handler.wfile.write(data)

    def handle_error(self, *_):
        """A client that gave up is no news."""


@contextmanager
def scripted_web(root):
    """Serves a folder, noting `requests`. Set `delay_s`, `status` or `send` to make it misbehave."""
    with _WebServer(("127.0.0.1", 0), _WebFolder) as server:
        server.root, server.requests, server.url = root, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
