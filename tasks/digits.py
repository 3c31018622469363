"""Subclass shift on real images, with each class clustered into subclasses."""

from __future__ import annotations

import gzip
import zipfile
import zlib
from pathlib import Path

import numpy as np
from pydantic import Field

from interp import limits
from interp.errors import UsageError
from interp.tasks.data import Dataset
from interp.tasks.subclasses import BYTES_PER_NUMBER, SubclassTask

_NPZ_KEYS = (
    ("x", "y"),
    ("x_train", "y_train"),
    ("images", "labels"),
    ("data", "target"),
    ("arr_0", "arr_1"),
)


class Digits(SubclassTask):
    """Classify images of digits, where some subclasses of each digit are rare in training. Each row
    of pixels is one position of the input."""

    files = ("file",)

    file: str | None = None
    """The images to use: an `.npz` file with the arrays `x` and `y`, or a folder of MNIST files.
    The default is scikit-learn's small data set of digits."""
    subclasses: int = Field(default=2, ge=2, le=100)
    """The number of subclasses into which k-means clustering divides each class."""
    examples: int = Field(default=500, ge=1, le=limits.EXAMPLES)

    def build(self, rng: np.random.Generator) -> Dataset:
        images, labels = read_images(Path(self.file)) if self.file else _sklearn_digits()
        rows_drawn = self.examples + min(self.held_out, len(images))
        limits.check_data("pixels", rows_drawn * images[0].size, BYTES_PER_NUMBER)
        members = [
            rng.permutation(cluster)
            for label in np.unique(labels)
            for cluster in self._clusters(images, np.flatnonzero(labels == label), rng)
        ]
        thinned, counts = self.plan(len(members) // self.subclasses, self.subclasses, rng)
        sizes = np.array([len(cluster) for cluster in members])
        tested = max(1, min(self.held_out // len(members), sizes.min() // 3))
        drawn = {}
        for name, taken, skipped in (
            ("train", counts, tested),
            ("test", [tested] * len(members), 0),
        ):
            # A cluster that is too small for its count is repeated.
            rows = [np.resize(m[skipped:], n) for m, n in zip(members, taken, strict=True)]
            order = rng.permutation(int(np.sum(taken)))
            subclass = np.repeat(np.arange(len(members)), taken)
            drawn[name] = (images[np.concatenate(rows)[order]], subclass[order])
        test, subclass = drawn["test"]
        flat = test.reshape(len(test), -1)
        label = subclass // self.subclasses
        distances = (flat**2).sum(1) - 2 * flat[:512] @ flat.T
        nearest = np.where(label[:512, None] == label, np.inf, distances).argmin(1)
        return self.assemble(
            drawn, self.subclasses, thinned, (test[nearest], subclass[nearest]), rng
        )

    def _clusters(
        self, images: np.ndarray, rows: np.ndarray, rng: np.random.Generator
    ) -> list[np.ndarray]:
        from sklearn.cluster import KMeans

        clusters = []
        if len(rows) >= 2 * self.subclasses:
            means = KMeans(self.subclasses, n_init=3, random_state=int(rng.integers(2**31)))
            found = means.fit_predict(images[rows].reshape(len(rows), -1))
            clusters = [rows[found == index] for index in range(self.subclasses)]
        if min(map(len, clusters), default=0) < 2:
            raise UsageError(
                f"A class of {len(rows)} examples doesn't fall into {self.subclasses} clusters of "
                "two or more. Lower task.subclasses, or give more data."
            )
        return clusters


def _sklearn_digits() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return (digits.images / 16).astype(np.float32), digits.target


def read_images(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read images and labels from an `.npz` file or an MNIST folder.

    The images are (example, row, column), and scaled so that the largest value is 1.
    """
    try:
        is_mnist = path.is_dir()
        images, labels = (
            (_read_idx(path, "images"), _read_idx(path, "labels")) if is_mnist else _read_npz(path)
        )
        images = images.astype(np.float32)
        labels = labels.squeeze()
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"Can't read {path} as plain arrays: {error}") from error
    labels = labels.argmax(1) if labels.ndim == 2 else labels
    if images.ndim < 2 or labels.shape != images.shape[:1] or len(np.unique(labels)) < 2:
        shapes = f"{images.shape} and {labels.shape}"
        raise UsageError(
            f"{path} needs one label per image, of two or more classes; it has {shapes}."
        )
    if not np.isfinite(images).all() or not images.any():
        raise UsageError(f"The images in {path} are blank, or hold values that are not numbers.")
    rows = next((size for size in images.shape[1:-1] if size > 1), 1)
    return images.reshape(len(images), rows, -1) / np.abs(images).max(), labels


def _read_npz(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(entry.file_size for entry in archive.infolist())
    limits.check(f"The unpacked size of {path} in bytes", unpacked, 8 * limits.DATA_NUMBERS)
    with np.load(path, allow_pickle=False) as arrays:
        names = {name.lower(): name for name in arrays}
        for x, y in _NPZ_KEYS:
            if x in names and y in names:
                return arrays[names[x]], arrays[names[y]]
    raise UsageError(f"{path} needs the arrays x and y; it has {', '.join(names) or 'none'}.")


def _read_idx(folder: Path, kind: str) -> np.ndarray:
    """Read MNIST's training `images` or `labels` from a file in the IDX format."""
    files = [file for file in sorted(folder.glob(f"train[-.]{kind}[-.]idx*")) if file.is_file()]
    if not files:
        raise UsageError(
            f"{folder} has no train-{kind}-idx file; name the folder that holds MNIST's."
        )
    with (gzip.open if files[0].suffix == ".gz" else open)(files[0], "rb") as file:
        content = file.read(limits.DATA_NUMBERS)
    if content[:3] != b"\0\0\x08" or len(content) < 8:
        raise ValueError(f"{files[0].name} is not in MNIST's format")
    shape = np.frombuffer(content, ">u4", content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
