"""Makes single tries of requests to S3, and tells the errors that may pass from those that last."""

import re
from collections.abc import Callable, Mapping

from pyarrow import fs

from .files import R

#: The seconds that a server may stay silent on a first try, and on a thorough one. Arrow's calls can't be interrupted,
#: and Python waits for them at its exit, so a first try is short and gets no retries from the SDK.
QUICK_SECONDS, THOROUGH_SECONDS = 5, 30
#: On a thorough try, each part of an upload and each page of a listing has retries of its own.
_RETRIES = 3

#: Arrow gives its errors only as text.
_PASSING = re.compile(
    r"AWS Error (NETWORK_CONNECTION|INTERNAL_FAILURE|SERVICE_UNAVAILABLE|SLOW_DOWN|THROTTLING|REQUEST_TIMEOUT"
    r"|UNKNOWN \(HTTP status (408|409|429|50[0234]|5[2-9]\d)\))"
)
_UNANSWERED = re.compile(r"curlCode: \d+, (?:.*; Details: )?(.*)")
_EXPIRED = re.compile(r"ExpiredToken|TokenRefreshRequired")
_UNEXPLAINED = "(HTTP status 400) during HeadObject"


class PassingError(OSError):
    """An error after which the same request may succeed."""


class S3Client:
    def __init__(self, base: str, options: Mapping[str, str], credentials: Mapping[str, str | None]) -> None:
        """Without `credentials`, the AWS SDK looks for this machine's."""
        self.base, self.options, self.credentials = base, options, credentials
        self._systems: dict[tuple[bool, bool], fs.S3FileSystem] = {}

    def system(self, thorough: bool = False, in_parts: bool = False) -> fs.S3FileSystem:
        """Returns the client for a request. One `in_parts` is a listing, or the upload of a large file."""
        if (system := self._systems.get((thorough, in_parts))) is None:
            system = self._systems[thorough, in_parts] = fs.S3FileSystem(
                **self.options,
                **self.credentials,
                connect_timeout=3,
                request_timeout=THOROUGH_SECONDS if thorough else QUICK_SECONDS,
                # The standard strategy has a quota of retries, which Arrow never refills.
                retry_strategy=fs.AwsDefaultS3RetryStrategy(_RETRIES if thorough and in_parts else 0),
                # A small file is then one request, not three. A large one whose upload failed to begin would be
                # stored empty as its stream closes.
                allow_delayed_open=not in_parts,
            )
        return system

    def attempt(self, action: Callable[[fs.S3FileSystem], R], thorough: bool, in_parts: bool = False) -> R:
        """An error that seems to last is believed only the second time.

        By then the SDK has allowed for a wrong clock, credentials are read anew, and a file that was being replaced is.
        """
        try:
            return self._once(action, thorough, in_parts)
        except PassingError:
            raise
        except OSError:
            return self._once(action, thorough, in_parts)

    def _once(self, action: Callable[[fs.S3FileSystem], R], thorough: bool, in_parts: bool) -> R:
        try:
            return action(self.system(thorough, in_parts))
        except OSError as error:
            text = self._explanation(str(error)) if _UNEXPLAINED in str(error) else str(error)
            if _EXPIRED.search(text):
                raise self._expired() from None
            if unanswered := _UNANSWERED.search(text):
                server = self.options.get("endpoint_override", "S3")
                raise PassingError(f"no answer from {server}: {unanswered[1]}") from None
            if _PASSING.search(text):
                raise PassingError(text) from None
            raise

    def _explanation(self, text: str) -> str:
        """The answer to a request for a file's size has no body, but that to a listing says what is wrong."""
        try:
            self.system().get_file_info(fs.FileSelector(f"{self.base}/_launches", allow_not_found=True))
        except OSError as error:
            return str(error)
        return text

    def _expired(self) -> OSError:
        if self.credentials:
            return OSError(
                "the session token has expired. Credentials from the environment or the URI are never renewed. "
                "Set new ones, or use a profile in ~/.aws or a role, which can be renewed during a launch."
            )
        self._systems = {}  # only a new one reads ~/.aws/credentials again
        return PassingError("the session token has expired. Renew this machine's credentials.")
