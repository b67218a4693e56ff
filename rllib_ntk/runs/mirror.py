"""A run folder in a bucket: it is written on the local disk, and copied whenever it is whole."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath

from pyarrow import fs

from rllib_ntk.errors import InputError
from rllib_ntk.policy.storage import POLICY_FILE
from rllib_ntk.runs.code_copy import CODE
from rllib_ntk.runs.folder import CHECKPOINTS, EXPERIMENT, SUMMARY, RunFolder
from rllib_ntk.runs.tables import EPISODES, UPDATES

# In the order in which they are sent: a checkpoint counts on the tables' rows.
_PARTS = (EXPERIMENT, EPISODES, UPDATES, f"{CHECKPOINTS}/*.safetensors", POLICY_FILE, SUMMARY, "events.out.*")


def folder_at(place: str, filesystem: fs.FileSystem | None = None) -> RunFolder:
    """`place` is a path, a URI that `pyarrow.fs` knows, or a path within `filesystem`."""
    path = place
    if filesystem is None and "://" in place:
        with _explained(place):
            filesystem, path = fs.FileSystem.from_uri(place)
    if filesystem is None or isinstance(filesystem, fs.LocalFileSystem):
        return RunFolder(path)
    return MirroredFolder(filesystem, path.rstrip("/"), place)


class MirroredFolder(RunFolder):
    def __init__(self, filesystem: fs.FileSystem, remote: str, name: str) -> None:
        super().__init__(tempfile.mkdtemp(prefix="rllib-ntk-run-"))
        self.filesystem, self.remote, self.name = filesystem, remote, name
        self._sent: dict[str, tuple[int, int]] = {}

    def claim(self, wait: float = 0) -> None:
        """Fetch what is there. A bucket has no locks."""
        with _explained(self.name):
            for name in self._remote_files("") + self._remote_files(f"{CHECKPOINTS}/"):
                if any(map(PurePosixPath(name).match, _PARTS[:-1])):
                    with self.filesystem.open_input_stream(f"{self.remote}/{name}") as source:
                        self.write(name, source.read())
                    self._sent[name] = self._stamp(name)

    def publish(self) -> None:
        names = [path.relative_to(self.path).as_posix() for part in _PARTS for path in self.path.glob(part)]
        code = [path for path in (self.path / CODE).rglob("*") if path.suffix in (".py", ".json")]
        names = [path.relative_to(self.path).as_posix() for path in code] + names
        with _explained(self.name):
            for folder in {f"{self.remote}/{name}".rpartition("/")[0] for name in {*names} - {*self._sent}}:
                self.filesystem.create_dir(folder)
            for name in names:
                if self._sent.get(name) != (stamp := self._stamp(name)):
                    with self.filesystem.open_output_stream(f"{self.remote}/{name}") as target:
                        target.write((self.path / name).read_bytes())
                    self._sent[name] = stamp
            for name in [name for name in self._sent if name not in names]:  # checkpoints that were pruned
                self.filesystem.delete_file(f"{self.remote}/{name}")
                del self._sent[name]

    def release(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def _remote_files(self, folder: str) -> list[str]:
        found = self.filesystem.get_file_info(
            fs.FileSelector(f"{self.remote}/{folder}".rstrip("/"), allow_not_found=True)
        )
        return [folder + info.base_name for info in found if info.is_file]

    def _stamp(self, name: str) -> tuple[int, int]:
        status = (self.path / name).stat()
        return status.st_mtime_ns, status.st_size


@contextmanager
def _explained(place: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, NotImplementedError) as error:
        raise InputError(
            f"--out: {place} cannot be used ({error}). Give a folder, or a bucket that you may write to, "
            "such as s3://bucket/run."
        ) from error
