"""Atomic writes of files, and tensor files with a checksum that reveals damage."""

from __future__ import annotations

import io
import json
import os
import stat
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

from interp.errors import DamagedFile, Interrupted, UsageError

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor


def cache_folder() -> Path:
    """Return the folder for cached results and compiled kernels, which is safe to delete.

    It is INTERP_CACHE if that is set, and otherwise the platform's cache folder for the user.
    """
    if named := os.environ.get("INTERP_CACHE"):
        return Path(os.path.expanduser(named))
    return user_cache_path("interp", appauthor=False)


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write a file atomically, so that no reader sees it half written.

    The content is written under a temporary name, which is then renamed. A file that is replaced
    keeps its permissions. A device or a pipe is written to directly.
    """
    write_together({path: content})


def write_together(contents: Mapping[Path, bytes | str]) -> None:
    """Write several files as `write_atomically` does, and give them their names in this order.

    All are written before any is flushed to the disk, which then has to be waited for less often.
    """
    with ExitStack() as cleanup:
        written = []
        try:
            for path, content in contents.items():
                data = content.encode("utf-8") if isinstance(content, str) else content
                if path.is_char_device() or path.is_fifo():
                    path.write_bytes(data)
                    continue
                target = Path(os.path.realpath(path))
                partial = target.with_name(f".{target.name[:100]}.{os.getpid()}.partial")
                target.parent.mkdir(parents=True, exist_ok=True)
                cleanup.callback(_remove, partial)
                file = cleanup.enter_context(open(partial, "wb", 0, opener=_opener_for(target)))
                copy_permissions(target, partial)
                _write_all(file, data)
                if len(contents) > 1:
                    _begin_flushing(file)
                written.append((path, file, partial, target))
            for path, file, *_ in written:  # noqa: B007 (`path` names the file in any error)
                os.fsync(file.fileno())
                file.close()
            for path, _, partial, target in written:  # noqa: B007
                os.replace(partial, target)
        except OSError as error:
            raise write_error(path, error) from error


def _write_all(file: io.RawIOBase, data: bytes) -> None:
    """Write to an unbuffered file, which may take only a part of the data at each call."""
    left = memoryview(data)
    while left:
        left = left[file.write(left) :]


def _begin_flushing(file: io.RawIOBase) -> None:
    """Have Linux start to write a file to the disk, while this process goes on to the next."""
    with suppress(AttributeError, OSError):  # Other systems lack this call.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _remove(partial: Path) -> None:
    with suppress(OSError):
        partial.unlink()


def _opener_for(target: Path) -> Callable[[str, int], int]:
    """Return an `opener` for the temporary file that will become `target`.

    If `target` exists, the new file starts out private, so that nobody can open it before it has
    the old permissions.
    """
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
        # Only root may change a file's owner. Other users may change its group to one of their own.
        with suppress(OSError):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
        if new.stat().st_gid != status.st_gid:
            mode &= ~stat.S_IRWXG
    # Some file systems, such as FAT, have no permissions to set.
    with suppress(PermissionError):
        new.chmod(mode)


def file_stamp(path: str | Path) -> tuple[int, ...] | None:
    """Return a value that changes whenever the file does, or None if the file can't be found.

    It consists of the inode, the size, and the times of the last modification and status change.
    """
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def write_error(path: Path, error: OSError) -> Interrupted:
    """Return the error to raise for the user when writing `path` has failed."""
    return Interrupted(f"Can't write {path}: {error.strerror}. What was saved before is intact.")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write `content` atomically as JSON. NaN and infinity are not allowed."""
    write_atomically(path, json_text(content))


def json_text(content: Mapping[str, Any]) -> str:
    """Return the text that `write_json` writes."""
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


def read_record(path: Path, newest_format: int, needed: tuple[str, ...]) -> dict[str, Any]:
    """Read a JSON object that has a `format` version, such as `run.json`.

    Raise `DamagedFile` if it is unreadable or lacks one of the keys `needed`. Raise `UsageError` if
    its format is later than `newest_format`.
    """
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
    """Save tensors as a safetensors file, with a checksum and a `note` of any JSON value."""
    write_atomically(path, tensor_bytes(tensors, note))


def tensor_bytes(tensors: Mapping[str, Tensor], note: Any = None) -> bytes:
    """Return the content of the file that `write_tensors` writes."""
    # This gives the same bytes as `safetensors.torch.save`, in a fraction of its time.
    from safetensors.numpy import save

    arrays = _as_arrays(tensors)
    # safetensors writes several metadata keys in random order, so one key keeps files reproducible.
    header = json.dumps({"crc32": _arrays_checksum(arrays), "note": note})
    return save(arrays, {"interp": header})


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """Return the tensors and the note that `write_tensors` saved, after verifying the checksum.

    A safetensors file from another program is read too, and its note is None.
    """
    import torch
    from safetensors import SafetensorError, safe_open

    missing = DamagedFile(f"{path} is missing; restore it from a copy.")
    if not path.is_file():
        raise missing
    try:
        # Reading through NumPy is twice as fast, but it lacks types that others' files may have.
        with safe_open(path, "np") as file:
            header = json.loads((file.metadata() or {}).get("interp", "{}"))
            names = file.keys() if header else []
            tensors = {name: torch.tensor(file.get_tensor(name)) for name in names}
        if not header:
            with safe_open(path, "pt") as file:
                names = file.keys()
                tensors = {name: file.get_tensor(name).clone() for name in names}
    except (OSError, RuntimeError) as error:
        # Training may remove a checkpoint between its being found and its being mapped.
        if path.is_file():
            raise
        raise missing from error
    except (SafetensorError, TypeError, ValueError) as error:
        raise DamagedFile(f"{path} is cut off or damaged; restore it from a copy.") from error
    if header and header.get("crc32") != _arrays_checksum(_as_arrays(tensors)):
        raise DamagedFile(f"{path} is damaged (wrong checksum); restore it from a copy.")
    return tensors, header.get("note")


def checksum(source: Path | bytes) -> str:
    """Return the CRC-32 of some bytes, a file, or all the files directly in a folder, in hex.

    A run records this for each file of its task.
    """
    if isinstance(source, bytes):
        return f"{zlib.crc32(source):08x}"
    total = 0
    for path in sorted(source.iterdir()) if source.is_dir() else [source]:
        if path.is_file():
            with path.open("rb") as file:
                while block := file.read(2**20):
                    total = zlib.crc32(block, total)
    return f"{total:08x}"


def _as_arrays(tensors: Mapping[str, Tensor]) -> dict[str, ndarray]:
    return {name: tensor.contiguous().numpy(force=True) for name, tensor in tensors.items()}


def _arrays_checksum(arrays: Mapping[str, ndarray]) -> int:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].reshape(-1).data, zlib.crc32(name.encode(), total))
    return total
