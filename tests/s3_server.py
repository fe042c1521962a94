"""An S3 server (moto) behind a proxy that makes faults, in a process of its own. It accepts any credentials."""

import io
import logging
import os
import pickle
import subprocess
import sys
import threading

from s3_proxy import Proxy

BUCKET = "sweeps"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "FAKEKEYIDOFTHETESTS0",
    "AWS_SECRET_ACCESS_KEY": "fake-secret-of-the-tests-7f3a9c",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class S3Server:
    """Talks to its process through pipes, so it works from another network namespace, and while the server is cut."""

    def __init__(self, host="127.0.0.1", prefix=()):
        self.host = host
        self.prefix = list(prefix)
        self.environment = dict(ENVIRONMENT)
        self._lock = threading.Lock()

    def __enter__(self):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("AWS_") and not name.lower().endswith("_proxy")
        }
        self._process = subprocess.Popen(
            [*self.prefix, sys.executable, os.path.abspath(__file__), self.host],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=inherited | self.environment,
            start_new_session=True,
        )
        self.port = self._call("listen")
        self.endpoint = f"http://{self.host}:{self.port}"
        return self

    def __exit__(self, *error):
        self._process.communicate(timeout=60)

    def uri(self, name):
        return f"s3://{BUCKET}/{name}?endpoint_override={self.endpoint}"

    def objects(self, name, ending=""):
        """Every object under `name`, by its relative key, without the empty markers that stand for folders."""
        return self._call("objects", f"{name}/", ending)

    def put(self, name, key, data):
        self._call("put", f"{name}/{key}", data)

    def cut(self):
        """Refuses connections until `restore`."""
        self._call("cut")

    def cause(self, *faults):
        """Makes these `Fault`s, in place of any earlier ones, until `restore`."""
        self._call("cause", faults)

    def restore(self):
        self._call("listen")
        self.cause()

    def requests(self):
        """The line of each request since the last call, and the kind of fault that it met, or None."""
        return self._call("requests")

    def _call(self, method, *arguments):
        with self._lock:
            _send((method, arguments), self._process.stdin)
            try:
                return pickle.load(self._process.stdout)
            except EOFError:
                raise RuntimeError(f"the S3 server ended during {method}: see its standard error") from None


class _Service:
    def __init__(self, host):
        import boto3
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.host, self.port, self.public = host, 0, None
        self.private = _start(make_server("127.0.0.1", 0, _one_at_a_time(create_backend_app("s3")), threaded=True))
        self.client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{self.private.port}")
        self.client.create_bucket(Bucket=BUCKET)

    def listen(self):
        self.public = self.public or _start(Proxy(self.host, self.port, self.private.port))
        self.port = self.public.server_port
        return self.port

    def cut(self):
        if self.public:
            self.cause([])
            self.public.shutdown()
            self.public.server_close()
            self.public = None

    def cause(self, faults):
        self.public.faults = list(faults)

    def requests(self):
        seen, self.public.seen = self.public.seen, []
        return seen

    def objects(self, prefix, ending):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        keys = [entry["Key"] for page in pages for entry in page.get("Contents", []) if not entry["Key"].endswith("/")]
        found = {}
        for key in (key for key in keys if key.endswith(ending)):
            try:
                found[key.removeprefix(prefix)] = self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read()
            except self.client.exceptions.NoSuchKey:
                continue  # deleted since the listing
        return found

    def put(self, key, data):
        self.client.put_object(Bucket=BUCKET, Key=key, Body=data)


def _one_at_a_time(app):
    """S3's requests are atomic and moto's are not. The body is read first, so a stalled client holds up no other."""
    from werkzeug.wsgi import get_input_stream

    lock = threading.Lock()

    def locked(environ, start_response):
        environ["wsgi.input"] = io.BytesIO(get_input_stream(environ).read())
        with lock:
            return app(environ, start_response)

    return locked


def _start(server):
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
    return server


def _send(message, pipe):
    pickle.dump(message, pipe)
    pipe.flush()


def _serve(host):
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    service = _Service(host)
    while sys.stdin.buffer.peek(1):
        method, arguments = pickle.load(sys.stdin.buffer)
        _send(getattr(service, method)(*arguments), replies)


if __name__ == "__main__":
    _serve(sys.argv[1])
