"""A storage's files on S3, where a file appears whole or not at all."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode

import pyarrow as pa
from pyarrow import fs

from .files import MARKER, REMOVING, Files, R, Stat, StorageError, T, sha256_of
from .outages import Outages, Repeatable, Unavailable
from .s3_client import PassingError, S3Client

#: A bucket's name has no colon, so what comes before the @ is a key and its secret, whatever signs that holds.
_URI = re.compile(r"s3://(?:(?P<key>[^/:@]+):(?P<secret>.*?)@)?(?P<base>[\w.-]+(?:/[^?]*)?)(?:\?(?P<query>.*))?")
_OPTIONS = ("endpoint_override", "scheme", "region")
_TOKEN = "session_token"
_AT_ONCE = 16
#: From this size, Arrow may upload a file in parts.
_LARGE = 5 * 2**20
#: A data file is fetched in pieces of this size.
_PIECE = 2**26

_Action = Callable[[fs.S3FileSystem], R]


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
        self.client = S3Client(self.base, options, given)
        self.outages = Outages(self._request("reach", "", lambda s3: s3.get_file_info(f"{self.base}/{MARKER}")))
        with self.explained("open", ""):
            self.client.system()

    def _region(self, own_server: bool) -> str:
        if own_server:
            return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        with self.explained("find", ""):
            return fs.resolve_s3_region(self.base.partition("/")[0])

    @contextmanager
    def explained(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowInvalid) as error:  # the second as for a path with `..` in it
            kind = Unavailable if isinstance(error, PassingError) else StorageError
            raise kind(self.explanation(verb, name, error)) from None

    def _request(self, verb: str, name: str, action: _Action[R], in_parts: bool = False) -> Repeatable[R]:
        def request(thorough: bool) -> R:
            with self.explained(verb, name):
                return self.client.attempt(action, thorough, in_parts)

        return request

    def _ask(self, verb: str, name: str, action: _Action[R], in_parts: bool = False) -> R:
        return self.outages.read(self._request(verb, name, action, in_parts))

    def _info(self, name: str) -> fs.FileInfo:
        return self._ask("read", name, lambda s3: s3.get_file_info(f"{self.base}/{name}".rstrip("/")))

    def _found(self, path: str, recursive: bool = True) -> list[fs.FileInfo]:
        selector = fs.FileSelector(path, allow_not_found=True, recursive=recursive)
        return self._ask("list", path.removeprefix(f"{self.base}/"), lambda s3: s3.get_file_info(selector), True)

    def listing(self, folder: str) -> dict[str, fs.FileInfo]:
        """If a kill has cut this folder's removal short, it finishes that, so that no run resumes from the rest."""
        found = super().listing(folder)
        if f"{folder}/{REMOVING}" not in found:
            return found
        self._empty(folder, found)
        return {}

    def walk(self, folder: str) -> Iterator[Stat]:
        return (Stat(name, info.size, info.mtime_ns / 1e9) for name, info in super().listing(folder).items())

    def remove_folder(self, name: str) -> None:
        """A bucket can't rename, so a mark in the folder comes first and goes last."""
        if found := self.listing(name):
            self.write(f"{name}/{REMOVING}", b"")
            self._empty(name, found)
        self.remove_if_empty(name)

    def _empty(self, folder: str, names: Iterable[str]) -> None:
        mark = f"{folder}/{REMOVING}"
        self.each(self.delete, [name for name in names if name != mark])
        self.delete(mark)

    def remove_if_empty(self, folder: str) -> None:
        """Removes the markers that Arrow leaves for a folder and for those in it."""

        def remove(s3: fs.S3FileSystem) -> None:
            with suppress(FileNotFoundError):
                s3.delete_dir(f"{self.base}/{folder}")

        if not any(self.walk(folder)):
            self.outages.change(self._request("delete", folder, remove))

    def children(self, folder: str) -> list[str]:
        """Returns the names of the files and folders directly in a folder."""
        return [info.base_name for info in self._found(f"{self.base}/{folder}", recursive=False)]

    @contextmanager
    def reading(self, name: str) -> Iterator[pa.NativeFile | None]:
        """Fetches the file whole, so that a broken connection is never taken for a damaged file."""
        content = self._fetch("read", name, 0, sys.maxsize)
        yield None if content is None else pa.BufferReader(content)

    def _fetch(self, verb: str, name: str, start: int, most: int) -> memoryview | None:
        """Reads into zeros. The SDK parses the whole buffer as an error's text, and leftovers there can crash it."""

        def fetch(s3: fs.S3FileSystem) -> memoryview | None:
            with suppress(FileNotFoundError), s3.open_input_file(f"{self.base}/{name}") as file:
                file.seek(start)
                content = memoryview(bytearray(min(most, file.size() - start)))
                return content[: file.readinto(content)] if content else content
            return None

        return self._ask(verb, name, fetch)

    @contextmanager
    def writing(self, name: str) -> Iterator[pa.NativeFile]:
        """Writes through memory, since closing an upload completes it, even after an error."""
        buffer = pa.BufferOutputStream()
        yield buffer
        content = buffer.getvalue()

        def put(s3: fs.S3FileSystem) -> None:
            with s3.open_output_stream(f"{self.base}/{name}", None) as file:
                file.write(content)

        self.outages.change(self._request("write", name, put, content.size >= _LARGE), content.size)

    def delete(self, name: str) -> None:
        """Arrow then writes a marker for the folder, which a server may throttle. The next try finds the file gone."""

        def remove(s3: fs.S3FileSystem) -> None:
            with suppress(FileNotFoundError):
                s3.delete_file(f"{self.base}/{name}")

        self.outages.change(self._request("delete", name, remove))

    def upload(self, name: str, source: Path) -> None:
        """Waits as a read does, since the source may change."""
        path, is_large = f"{self.base}/{name}", source.stat().st_size >= _LARGE
        self._ask("write", name, lambda s3: fs.copy_files(str(source), path, fs.LocalFileSystem(), s3), is_large)

    def download(self, name: str, target: Path) -> None:
        with target.open("wb") as file:
            while piece := self._fetch("fetch", name, file.tell(), _PIECE):
                file.write(piece)
        if piece is None:
            raise StorageError(f"{self.where(name)} is missing")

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
            if not self._is_copy(target, name, sha256):
                target.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=target.parent) as aside:
                    self.download(name, copy := Path(aside, target.name))
                    if sha256_of(copy) != sha256:
                        raise StorageError(f"{self.where(name)} is damaged, and was moved to {self.set_aside(name)}")
                    copy.chmod(0o444)
                    copy.replace(target)
        return target

    def _is_copy(self, path: Path, name: str, sha256: str) -> bool:
        if not path.is_file():
            return False
        with self.outages.unless_away():
            return path.stat().st_size == self.size(name)
        return sha256_of(path) == sha256

    def each(self, action: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Only the calling thread waits for an outage, as Ctrl-C reaches no other. It then applies `action` again."""

        def at_once(item: T) -> list[R]:
            with self.outages.unless_away():
                return [action(item)]
            return []

        items = list(items)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            answers = list(pool.map(at_once, items))
        return [answer[0] if answer else action(item) for item, answer in zip(items, answers, strict=True)]
