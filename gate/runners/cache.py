"""Keeps scored shards between audits. A scorer gets copies of its candidate's shards, and never sees the cache."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from mfarm_gate.gate.files import replacing
from mfarm_gate.gate.runners.output import read_shard
from mfarm_gate.gate.scoring.job import SHARDS, OnProgress, Progress
from mfarm_gate.gate.scoring.shards import is_whole
from mfarm_gate.gate.workfolder import work_root

LARGEST_SHARD = 4_000_000  # bytes
_SHARD = re.compile(r"[0-9a-f]{32}-[0-9a-f]{32}\.json")


@dataclass(frozen=True)
class Cache:
    """The shards under the work folder, by candidate."""

    limit_gb: float = 1.0  # 0 keeps nothing
    resume: bool = True  # False lends nothing, and new shards replace the earlier ones of their setting
    _since: float = field(default_factory=time.time)

    @contextmanager
    def lend(
        self, digest: str, answers: Path, on_progress: OnProgress, unchanged: Callable[[], bool], pause: float = 0
    ) -> Iterator[OnProgress]:
        """Puts the candidate's shards under `answers`, and yields an `on_progress` that also keeps the new ones.

        It looks for them at most once in `pause` seconds, and again at the end. A shard is kept only while
        `unchanged()`: it must come from the very files that `digest` names.
        """
        lent = answers / SHARDS
        lent.mkdir()
        lent.chmod(0o777)  # for the container's user; the folders above it are private
        cached = folder_of(digest)
        if self.limit_gb and self.resume:
            _copy_whole_shards(cached, lent)
        seen = {path.name for path in lent.iterdir()}
        room, last_kept = self.limit_gb * 2**30, 0.0

        def keep() -> None:
            nonlocal room
            with suppress(OSError):  # a cache that cannot be written only costs time
                new = {path.name for path in lent.iterdir() if _SHARD.fullmatch(path.name)} - seen
                if new and room > 0 and not lent.is_symlink() and unchanged():
                    cached.parent.mkdir(0o700, exist_ok=True)
                    cached.mkdir(exist_ok=True)
                    for name in new:
                        seen.add(name)
                        with suppress(ValueError):
                            content = read_shard(lent / name, int(min(LARGEST_SHARD, room)))
                            room -= self._store(content, cached / name)

        def keep_and_report(progress: Progress) -> None:
            nonlocal last_kept
            if time.monotonic() >= last_kept + pause:
                keep()
                last_kept = time.monotonic()
            on_progress(progress)

        try:
            yield keep_and_report
        finally:
            keep()
            self._trim(cached.parent)

    def _store(self, content: bytes, path: Path) -> int:
        if not self.resume:
            for earlier in path.parent.glob(f"{path.name[:32]}-*"):  # of the same setting
                if earlier.stat().st_mtime < self._since - 0.1:  # a file's clock is coarser
                    earlier.unlink()
        with replacing(path) as draft:
            return draft.write_bytes(content)

    def _trim(self, root: Path) -> None:
        """Removes the shards that were used longest ago."""
        files = []
        for path in root.glob("*/*"):
            with suppress(OSError):
                files.append((path.stat(), path))
        size = 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            size += status.st_size
            if size > self.limit_gb * 2**30:
                with suppress(OSError):
                    path.unlink()
                    path.parent.rmdir()  # once it is empty


def folder_of(digest: str) -> Path:
    return work_root() / "cache" / digest.removeprefix("sha256:")


def _copy_whole_shards(cached: Path, lent: Path) -> None:
    """Copies the undamaged shards and marks them as used. Removes the damaged ones."""
    for path in cached.glob("*.json"):
        with suppress(OSError):  # another audit may be trimming
            content = path.read_bytes()
            if is_whole(path.name, content):
                (lent / path.name).write_bytes(content)
                (lent / path.name).chmod(0o644)
                os.utime(path)
            else:
                path.unlink()
