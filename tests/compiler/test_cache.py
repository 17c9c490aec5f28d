"""Bytes on disk: whatever happens to the folder, an entry is whole or missing."""

import errno
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tinygrad_like.compiler import cache

PARTS = [b"first", b"", bytes(range(256)) * 3]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs Unix permissions")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def key():
    return cache.key_of(b"content")


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_parts_come_back_under_their_key_alone(key):
    assert cache.read(key) is None
    cache.write(key, PARTS)
    assert cache.read(key) == PARTS
    assert cache.read(cache.key_of(b"other")) is None


def test_it_can_be_switched_off(key, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    monkeypatch.setenv(cache.VARIABLE, "off")
    cache.write(key, PARTS)
    assert cache.read(key) is None and not list(folder.parent.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="a convention of Linux")
def test_the_default_folder_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv(cache.VARIABLE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder() == tmp_path / "tinygrad_like"


@pytest.mark.parametrize(
    "name, other", [("_SOURCE", b"edited"), ("toolchain", lambda: ("another CPU",))]
)
def test_a_key_depends_on_the_source_and_the_toolchain(key, name, other, monkeypatch):
    monkeypatch.setattr(cache, name, other)
    monkeypatch.setattr(cache, "_setting", cache._setting.__wrapped__)
    assert cache.key_of(b"content") != key


def test_any_changed_or_lost_byte_makes_an_entry_missing(key, folder):
    cache.write(key, [b"some", b"parts"])
    (path,) = files(folder)
    whole = path.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(len(whole))]
    for damaged in [*flipped, *[whole[:i] for i in range(len(whole))], whole + b"\0"]:
        cache.write(key, PARTS)
        path.write_bytes(damaged)
        assert cache.read(key) is None


def test_an_entry_under_another_name_is_missing(key, folder):
    cache.write(key, PARTS)
    (path,) = files(folder)
    other = key[:-1] + ("0" if key[-1] != "0" else "1")
    path.rename(path.with_stem(other))
    assert cache.read(other) is None


@posix
def test_entries_are_private_whatever_the_umask(key, folder):
    before = os.umask(0)
    try:
        cache.write(key, PARTS)
    finally:
        os.umask(before)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, *sorted(folder.rglob("*")))]
    assert modes == [0o700, 0o700, 0o600]


@posix
def test_what_another_user_could_have_written_is_not_read(key, folder, monkeypatch):
    cache.write(key, PARTS)
    files(folder)[0].chmod(0o666)
    assert cache.read(key) is None
    cache.write(key, PARTS)
    assert cache.read(key) == PARTS
    monkeypatch.setattr(os, "geteuid", lambda user=os.geteuid(): user + 1)  # noqa: B008
    assert cache.read(key) is None


def test_a_file_in_place_of_the_folder(key, folder):
    folder.write_text("mine")
    cache.write(key, PARTS)
    assert cache.read(key) is None and folder.read_text() == "mine"


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_keeps_what_it_has(key, folder, code, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    cache.write(key, PARTS)
    monkeypatch.setattr(Path, "replace", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    cache.write(cache.key_of(b"other"), PARTS)
    assert cache.read(key) == PARTS and len(files(folder)) == 1


def test_those_unused_longest_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 16 * 3 * cache.SMALLEST)
    keys = [f"{n:064x}" for n in range(5)]
    for age, key in enumerate(keys[:3]):
        cache.write(key, PARTS)
        os.utime(folder / "0" / f"{key}.entry", (age, age))
    (folder / "0" / "notes.txt").write_text("mine")
    cache.read(keys[0])
    cache.write(keys[3], PARTS)
    cache.write(keys[4], [bytes(2 * cache.SMALLEST)])  # too large to be worth the others
    assert [cache.read(key) is not None for key in keys] == [True, False, True, True, False]
    assert (folder / "0" / "notes.txt").exists()


def test_a_reader_never_sees_half_of_a_write(key, folder):
    versions = [[bytes([n]) * 100_000] for n in range(4)]

    def churn(parts):
        return [cache.write(key, parts) or cache.read(key) for _ in range(20)]

    with ThreadPoolExecutor(4) as threads:
        seen = [parts for each in threads.map(churn, versions) for parts in each if parts]
    assert seen and all(parts in versions for parts in seen)
    assert len(files(folder)) == 1
