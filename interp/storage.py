"""Files that are either whole or absent, and tensor files that notice damage."""

from __future__ import annotations

import json
import os
import stat
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

from interp.errors import DamagedFile, Interrupted, UsageError

if TYPE_CHECKING:
    from torch import Tensor


def cache_folder() -> Path:
    """Where we keep what can be made again. Any of it may be deleted at any time."""
    if named := os.environ.get("INTERP_CACHE"):
        return Path(os.path.expanduser(named))
    return user_cache_path("interp", appauthor=False)


def write_whole(path: Path, content: bytes | str) -> None:
    """Write under a temporary name, then rename, so that no reader sees half a file."""
    data = content.encode("utf-8") if isinstance(content, str) else content
    if path.is_char_device() or path.is_fifo():
        path.write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name[:100]}.{os.getpid()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "wb", opener=_opener_for(target)) as file:
                copy_permissions(target, partial)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from error


def _opener_for(target: Path) -> Callable[[str, int], int]:
    """A file that is to replace another starts out private, so that no one opens it too early."""
    mode = 0o600 if target.exists() else 0o666
    return lambda name, flags: os.open(name, flags, mode)


def copy_permissions(old: Path, new: Path) -> None:
    """Give `new` the permissions, owner and group of the file or folder that it will replace."""
    try:
        status = old.stat()
    except FileNotFoundError:
        return
    mode = stat.S_IMODE(status.st_mode)
    if hasattr(os, "chown"):
        # Only root may give a file away, and others only to a group that they are in.
        with suppress(OSError):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
        if new.stat().st_gid != status.st_gid:
            mode &= ~stat.S_IRWXG
    # Some file systems, such as FAT, have no permissions to set.
    with suppress(PermissionError):
        new.chmod(mode)


def stamp(path: str | Path) -> tuple[int, ...] | None:
    """A value that changes whenever the file does."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def cannot_write(path: Path, error: OSError) -> Interrupted:
    return Interrupted(f"Can't write {path}: {error.strerror}. What was saved before is intact.")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_whole(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def read_record(path: Path, newest_format: int, needed: tuple[str, ...]) -> dict[str, Any]:
    """A JSON object that carries a format version and the keys `needed`."""
    try:
        record = json.loads(path.read_text(encoding="utf-8-sig"))
        version = int(record["format"])
    except OSError as error:
        raise DamagedFile(f"Can't read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFile(f"{path} is damaged; restore it from a copy.") from error
    if version > newest_format:
        raise UsageError(
            f"{path} has format {version}, newer than this release reads ({newest_format}). "
            "Upgrade interp."
        )
    if missing := [key for key in needed if key not in record]:
        raise DamagedFile(f"{path} is damaged: it lacks {missing[0]!r}. Restore it from a copy.")
    return dict(record)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], note: Any = None) -> None:
    """Save as safetensors, with a checksum and any JSON `note`."""
    from safetensors.torch import save

    own = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    # One metadata key only: safetensors orders several at random, and files should be reproducible.
    header = json.dumps({"crc32": _tensors_checksum(own), "note": note})
    write_whole(path, save(own, {"interp": header}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """The tensors and the note that `write_tensors` saved. Other safetensors files have no note."""
    from safetensors import SafetensorError, safe_open

    missing = DamagedFile(f"{path} is missing; restore it from a copy.")
    if not path.is_file():
        raise missing
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("interp", "{}"))
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (OSError, RuntimeError) as error:
        # Training may remove a checkpoint between its being found and its being mapped.
        if path.is_file():
            raise
        raise missing from error
    except (SafetensorError, ValueError) as error:
        raise DamagedFile(f"{path} is cut off or damaged; restore it from a copy.") from error
    if header and header.get("crc32") != _tensors_checksum(tensors):
        raise DamagedFile(f"{path} is damaged (wrong checksum); restore it from a copy.")
    return tensors, header.get("note")


def checksum(source: Path | bytes) -> str:
    """The CRC-32 that a run records for each file of its task, or for the files in a folder."""
    if isinstance(source, bytes):
        return f"{zlib.crc32(source):08x}"
    total = 0
    for path in sorted(source.iterdir()) if source.is_dir() else [source]:
        if path.is_file():
            with path.open("rb") as file:
                while block := file.read(2**20):
                    total = zlib.crc32(block, total)
    return f"{total:08x}"


def _tensors_checksum(tensors: Mapping[str, Tensor]) -> int:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].numpy().tobytes(), zlib.crc32(name.encode(), total))
    return total
