"""A real S3 server on loopback: SeaweedFS. It takes some seconds to start, so share one."""

import json
import os
import shutil
import socket
import subprocess
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.waiting import until

_ACTIONS = {"writer": ["Admin", "Read", "Write", "List"], "reader": ["Read", "List"]}
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def find_weed():
    installed = Path(__file__).parents[2] / ".tools/seaweedfs/bin/weed"
    return next(filter(None, map(shutil.which, [os.environ.get("TOKENLOOM_WEED", ""), "weed", installed])), None)


def credentials(identity):
    return {"AWS_ACCESS_KEY_ID": identity, "AWS_SECRET_ACCESS_KEY": f"{identity}-secret"}


class S3Server:
    def __init__(self, weed, home):
        self._weed, self._home = weed, Path(home)

    def __enter__(self):
        identities = [
            {"name": name, "credentials": [{"accessKey": name, "secretKey": f"{name}-secret"}], "actions": actions}
            for name, actions in _ACTIONS.items()
        ]
        (self._home / "identities.json").write_text(json.dumps({"identities": identities}))
        for _ in range(3):  # another process may take a port between our choosing it and the server's binding it
            self._start()
            try:
                if self._came_up():
                    return self
            except BaseException:
                self.__exit__()
                raise
            self.__exit__()
        raise AssertionError(f"SeaweedFS did not start:\n{(self._home / 'server.log').read_text()[-4000:]}")

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._data, ignore_errors=True)

    def new_bucket(self):
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        return name

    def _start(self):
        import botocore.config
        import botocore.session

        with ExitStack() as stack:
            probes = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in _PORTS}
            ports = {name: probe.getsockname()[1] for name, probe in probes.items()}
        self.port = ports["s3.port"]
        self._data = self._home / f"data-{self.port}"
        self._data.mkdir()
        options = ports | {
            "dir": self._data,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 2000,  # each bucket takes volumes of its own
            "volume.minFreeSpace": 0,
            "s3": "true",
            "s3.ip.bind": "127.0.0.1",
            "s3.port.iceberg": 0,
            "s3.config": self._home / "identities.json",
        }
        with (self._home / "server.log").open("wb") as log:
            self._process = subprocess.Popen(
                [self._weed, "server", *(f"-{name}={value}" for name, value in options.items())],
                cwd=self._home,
                env=os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"},
                stdout=log,
                stderr=log,
            )
        self.client = botocore.session.Session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=f"http://127.0.0.1:{self.port}",
            aws_access_key_id="writer",
            aws_secret_access_key="writer-secret",
            config=botocore.config.Config(retries={"max_attempts": 0}, read_timeout=20, proxies={}),
        )

    def _came_up(self):
        from botocore.exceptions import BotoCoreError, ClientError

        def takes_a_file():
            with suppress(BotoCoreError, ClientError):
                return self.client.put_object(Bucket=self.new_bucket(), Key="ready", Body=b"ready")
            return False

        until(lambda: self._process.poll() is not None or takes_a_file())
        return self._process.poll() is None


class Bucket:
    """An empty bucket. The product reaches it through `proxy`; these methods go straight to the server."""

    def __init__(self, server, proxy, monkeypatch):
        self.name, self.proxy = server.new_bucket(), proxy
        self.url = f"s3://{self.name}"
        self._client, self._monkeypatch = server.client, monkeypatch
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        self.sign_in("writer")

    def sign_in(self, identity):
        """Be the "writer" or the "reader", in stores opened from now on and in child processes."""
        import s3fs

        for name, value in credentials(identity).items():
            self._monkeypatch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()  # an instance keeps the environment that it first saw

    def put(self, key, data):
        self._client.put_object(Bucket=self.name, Key=key, Body=data)
        return f"{self.url}/{key}"

    def mirror(self, folder):
        """Upload a local store, which takes far fewer requests than a build into the bucket."""
        present = set(self.keys())
        for path in Path(folder).rglob("*"):
            if path.is_file() and (key := str(path.relative_to(folder))) not in present:
                self.put(key, path.read_bytes())

    def get(self, key):
        return self._client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self._client.delete_object(Bucket=self.name, Key=key)

    def keys(self, suffix=""):
        pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return sorted(
            item["Key"] for page in pages for item in page.get("Contents", []) if item["Key"].endswith(suffix)
        )

    def fetches(self, key):
        return self.proxy.count(f"GET /{self.name}/{key} ")
