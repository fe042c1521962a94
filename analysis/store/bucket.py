"""A storage's files on S3, where a file appears whole or not at all."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode

import pyarrow as pa
from pyarrow import fs

from .files import Files, R, StorageError, T, sha256_of

#: A bucket's name has no colon, so what comes before the @ is a key and its secret, whatever signs that holds.
_URI = re.compile(r"s3://(?:(?P<key>[^/:@]+):(?P<secret>.*?)@)?(?P<base>[\w.-]+(?:/[^?]*)?)(?:\?(?P<query>.*))?")
_OPTIONS = ("endpoint_override", "scheme", "region")
_TOKEN = "session_token"
_AT_ONCE = 16
_ATTEMPTS = 5


class BucketFiles(Files):
    def __init__(self, location: str) -> None:
        super().__init__()
        if not (uri := _URI.fullmatch(location)):
            raise StorageError("write a storage on S3 as s3://BUCKET/FOLDER")
        options, variable = dict(parse_qsl(uri["query"] or "")), os.environ.get
        token = options.pop(_TOKEN, None if uri["key"] else variable("AWS_SESSION_TOKEN"))
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise StorageError(f"an s3:// storage has no option {unknown[0]!r}. It takes {', '.join(_OPTIONS)}.")
        key = unquote(uri["key"]) if uri["key"] else variable("AWS_ACCESS_KEY_ID")
        secret = unquote(uri["secret"]) if uri["key"] else variable("AWS_SECRET_ACCESS_KEY")
        self.secrets = tuple(filter(None, (key, secret, token)))
        self.base = "/".join(filter(None, unquote(uri["base"]).split("/")))
        self.label = f"s3://{self.base}"
        typed = self.label.replace("%", "%25").replace("?", "%3F")
        self.root = f"{typed}?{urlencode(options, safe=':/')}".removesuffix("?")

        if endpoint := variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL"):
            options.setdefault("endpoint_override", endpoint)
        options["region"] = options.get("region") or self._region("endpoint_override" in options)
        given = {"access_key": key, "secret_key": secret, _TOKEN: token} if key and secret else {}
        user = f"{quote(key, safe='')}:{quote(secret, safe='')}@" if key and secret else ""
        self.access = (
            f"s3://{user}{quote(self.base)}?{urlencode(options | ({_TOKEN: token} if user and token else {}))}"
        )
        with self.explained("open", ""):
            self.system = fs.S3FileSystem(
                **options,
                **given,
                connect_timeout=3,
                request_timeout=30,
                retry_strategy=fs.AwsStandardS3RetryStrategy(_ATTEMPTS),
                allow_delayed_open=True,  # a small file is then one request, not three
            )

    def _region(self, own_server: bool) -> str:
        if own_server:
            return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        with self.explained("find", ""):
            return fs.resolve_s3_region(self.base.partition("/")[0])

    @contextmanager
    def explained(self, verb: str, name: str) -> Iterator[None]:
        with super().explained(verb, name):
            try:
                yield
            except pa.ArrowInvalid as error:  # as for a path with `..` in it
                raise OSError(str(error)) from None

    @contextmanager
    def reading(self, name: str) -> Iterator[pa.NativeFile | None]:
        """Fetches the file whole, so that a broken connection is never taken for a damaged file."""
        with self.explained("read", name):
            try:
                content = self._fetch(name)
            except OSError:  # as when it was removed or replaced between the request for its size and the next
                content = self._fetch(name)
        yield None if content is None else pa.BufferReader(content)

    def _fetch(self, name: str) -> pa.Buffer | None:
        with suppress(FileNotFoundError), self.system.open_input_file(f"{self.base}/{name}") as file:
            return file.read_buffer()
        return None

    @contextmanager
    def writing(self, name: str) -> Iterator[pa.NativeFile]:
        """Writes through memory, since closing an upload completes it, even after an error."""
        buffer = pa.BufferOutputStream()
        yield buffer
        content = buffer.getvalue()
        with self.explained("write", name), self.system.open_output_stream(f"{self.base}/{name}", None) as file:
            file.write(content)

    def upload(self, name: str, source: Path) -> None:
        with self.explained("write", name):
            fs.copy_files(str(source), f"{self.base}/{name}", fs.LocalFileSystem(), self.system)

    def download(self, name: str, target: Path) -> None:
        with self.explained("fetch", name):
            target.parent.mkdir(parents=True, exist_ok=True)
            fs.copy_files(f"{self.base}/{name}", str(target), self.system, fs.LocalFileSystem())

    def copy_in(self, name: str, source: Path, sha256: str) -> None:
        with self.explained("write", name):
            if self.size(name) != source.stat().st_size:
                self.upload(name, source)
                if sha256_of(source) != sha256:
                    self.delete(name)
                    raise StorageError(f"{source} changed while the launch was reading it")

    def copy_out(self, name: str, sha256: str) -> Path:
        target = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "catsweep", name)
        with self.explained("fetch", name):
            if not target.is_file() or target.stat().st_size != self.size(name):
                target.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=target.parent) as aside:
                    self.download(name, copy := Path(aside, target.name))
                    if sha256_of(copy) != sha256:
                        raise StorageError(f"{self.where(name)} is damaged, and is now {self.set_aside(name)}")
                    copy.chmod(0o444)
                    copy.replace(target)
        return target

    def each(self, action: Callable[[T], R], items: Iterable[T]) -> list[R]:
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return list(pool.map(action, items))
