"""A run folder in a bucket: it is written on the local disk, and copied whenever it is whole."""

import logging
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import PurePosixPath

from pyarrow import fs

from rllib_ntk.errors import InputError
from rllib_ntk.policy.storage import POLICY_FILE
from rllib_ntk.storage.code_copy import CODE
from rllib_ntk.storage.folder import CHECKPOINTS, EXPERIMENT, EXTENSION, REPLAY, SUMMARY, RunFolder
from rllib_ntk.storage.locations import redacted, scrubbed
from rllib_ntk.storage.tables import EPISODES, UPDATES

PAUSES = (0.5, 2, 5)  # seconds before each further try
LAST_PAUSES = (*PAUSES, 10, 20, 30, 30)  # where no later upload will make up for it
# In the order in which they are sent: a checkpoint counts on the tables' rows, and a summary on all the rest.
_PARTS = (
    EPISODES, UPDATES, f"{REPLAY}/steps-*.safetensors", f"{CHECKPOINTS}/*.safetensors", f"{CODE}/**/*.py",
    f"{CODE}/*.json", EXPERIMENT, POLICY_FILE, f"{EXTENSION}/[!.]*", SUMMARY, "events.out.*",
)  # fmt: skip
_FAILURES = (OSError, ValueError, NotImplementedError)

logger = logging.getLogger("rllib_ntk")


def folder_at(place: str, filesystem: fs.FileSystem | None = None) -> RunFolder:
    """`place` is a path, a URI that `pyarrow.fs` knows, or a path within `filesystem`."""
    path = place
    if filesystem is None and "://" in place:
        try:
            filesystem, path = fs.FileSystem.from_uri(place)
        except _FAILURES as error:
            raise _unusable(place, error) from None
    if filesystem is None or isinstance(filesystem, fs.LocalFileSystem):
        return RunFolder(path)
    return MirroredFolder(filesystem, path.rstrip("/"), place)


class MirroredFolder(RunFolder):
    """A run in a bucket: it is written to a local folder, and copied at each checkpoint."""

    def __init__(self, filesystem: fs.FileSystem, remote: str, place: str) -> None:
        super().__init__(tempfile.mkdtemp(prefix="rllib-ntk-run-"))
        self.filesystem, self.remote, self._place, self.name = filesystem, remote, place, redacted(place)
        self._sent: dict[str, tuple[int, int]] = {}
        self._reached = self._behind = False  # an upload has succeeded; the latest has not

    def claim(self, wait: float = 0) -> None:
        """Fetch what is there. A bucket has no locks."""
        try:
            selector = fs.FileSelector(self.remote, allow_not_found=True, recursive=True)
            for file in self.filesystem.get_file_info(selector):
                name = PurePosixPath(file.path).relative_to(self.remote)
                ours = name.parts[0] in (CHECKPOINTS, CODE, EXTENSION, REPLAY) or str(name) in _PARTS
                if file.is_file and ours and ".." not in name.parts and not name.name.startswith("."):
                    with self.filesystem.open_input_stream(file.path, compression=None) as source:
                        self.write(str(name), source.read())
        except _FAILURES as error:
            raise _unusable(self._place, error) from None
        self._sent = {name: self._stamp(name) for name in self._names()}

    def publish(self, must: bool = True) -> None:
        self._behind = self._reached or bool(self._sent)
        try:
            _retried(self._send, LAST_PAUSES if must and self._behind else PAUSES)
        except _FAILURES as error:
            if not self._behind:
                raise _unusable(self._place, error) from None
            reason = scrubbed(str(error), self._place)
            message = f"{self.name} cannot be written ({reason}). The whole run is kept in {self.path}."
            if must:
                raise InputError(f"--out: {message} Copy it from there.") from None
            logger.warning("%s It will be sent again with the next checkpoint.", message)
        else:
            self._reached, self._behind = True, False

    def release(self) -> None:
        if not self._behind:
            shutil.rmtree(self.path, ignore_errors=True)

    def _names(self) -> list[str]:
        return [
            path.relative_to(self.path).as_posix() for part in _PARTS for path in sorted(self.path.glob(part))
        ]

    def _send(self) -> None:
        names = self._names()
        for folder in {f"{self.remote}/{name}".rpartition("/")[0] for name in {*names} - {*self._sent}}:
            self.filesystem.create_dir(folder)
        for name in names:
            if self._sent.get(name) != (stamp := self._stamp(name)):
                folder, _, file = f"{self.remote}/{name}".rpartition("/")
                with self.filesystem.open_output_stream(partial := f"{folder}/.{file}.partial") as target:
                    target.write((self.path / name).read_bytes())
                self.filesystem.move(partial, f"{folder}/{file}")  # a broken upload leaves the old file
                self._sent[name] = stamp
        for name in [
            name for name in self._sent if name not in names
        ]:  # such as checkpoints that were pruned
            self.filesystem.delete_file(f"{self.remote}/{name}")
            del self._sent[name]

    def _stamp(self, name: str) -> tuple[int, int]:
        status = (self.path / name).stat()
        return status.st_mtime_ns, status.st_size


def _retried[T](action: Callable[[], T], pauses: tuple[float, ...]) -> T:
    for pause in pauses:
        try:
            return action()
        except OSError:
            time.sleep(pause)
    return action()


def _unusable(place: str, error: Exception) -> InputError:
    return InputError(
        f"--out: {redacted(place)} cannot be used ({scrubbed(str(error), place)}). Give a folder, or a bucket that "
        "you may write to, such as s3://bucket/run."
    )
