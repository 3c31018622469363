"""The cache's files: exact, bounded, and harmless when damaged."""

import hashlib
import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from interp.analysis.cache_files import CacheFiles
from interp.errors import UsageError


def key(number):
    return hashlib.sha256(str(number).encode()).hexdigest()


def files():
    return list(Path("cache").glob("*/*"))


@pytest.fixture
def cache():
    return CacheFiles(Path("cache"), 100 * 4096)


def test_values_come_back_with_their_types(cache):
    value = {
        "plain": [None, True, 1, 1.0, -0.0, 0.1 + 0.2, math.nan, -math.inf, 2**70, "é\ud800"],
        3: (np.float32(0.1), np.float64("nan"), np.int8(3), np.bool_(True), np.str_("a")),
        "tuple": {"dict": np.zeros((0, 2), np.float16), "": torch.tensor([[0.1]]).double()},
    }
    cache.put(key(0), value)
    assert repr(cache.get(key(0))) == repr(value)
    assert cache.get(key(1)) is None


@pytest.mark.parametrize("value", [object(), {1}, np.array([None]), torch.ones(1).bfloat16()])
def test_what_would_come_back_changed_is_not_kept(cache, value):
    cache.put(key(0), [value])
    assert not files()


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_file_is_a_miss_and_is_replaced(cache, damage):
    cache.put(key(0), [1.5])
    (file,) = files()
    file.write_bytes(damage(file.read_bytes()))
    assert cache.get(key(0)) is None
    cache.put(key(0), [1.5])
    assert cache.get(key(0)) == [1.5]


def test_a_file_under_another_keys_name_is_a_miss(cache):
    for number in range(2):
        cache.put(key(number), number)
    first, second = files()
    first.write_bytes(second.read_bytes())
    assert [cache.get(key(number)) for number in range(2)] in ([0, None], [None, 1])


def test_the_limit_holds_and_what_was_used_last_stays(cache):
    for number in range(100):
        cache.put(key(number), number)
    for file in files():
        os.utime(file, (0, 0))
    assert cache.get(key(0)) == 0
    Path("cache/tally").unlink()
    for number in range(100, 150):
        cache.put(key(number), number)
        assert len(files()) <= 100
    assert [cache.get(key(number)) for number in (0, 100, 149)] == [0, 100, 149]


@pytest.mark.slow
def test_writers_at_once_never_show_a_wrong_value(cache):
    def use(number):
        cache.put(key(number % 150), [number % 150] * 500)
        return cache.get(key(number % 150)) in (None, [number % 150] * 500)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(use, range(900)))


def test_a_folder_that_cant_be_written_is_no_error(cache):
    Path("cache").write_text("in the way")
    cache.put(key(0), 1)
    assert cache.get(key(0)) is None


@pytest.mark.parametrize("stated", ["much", "-1", "nan"])
def test_a_bad_limit_is_refused(monkeypatch, stated):
    monkeypatch.setenv("INTERP_CACHE_GB", stated)
    with pytest.raises(UsageError, match="INTERP_CACHE_GB"):
        CacheFiles.of_user()
