"""The default number of threads, on a made-up machine with 12 CPUs."""

import os
import sys

import pytest

import tinygrad_like as tl
from tinygrad_like.compiler.runtime import threads
from tinygrad_like.core import cpus


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path, settled):
    monkeypatch.setattr(threads, "chosen", None)
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)
    monkeypatch.setattr(cpus, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cpus, "GROUPS", tmp_path)
    for name in ("OMP_NUM_THREADS", "PYTHON_CPU_COUNT"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("name", ["OMP_NUM_THREADS", "PYTHON_CPU_COUNT"])
@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("1", 1),
        (" 3 ", 3),
        ("4,2", 4),
        ("99", 12),
        ("0", 12),
        ("-1", 12),
        ("", 12),
        ("default", 12),
    ],
)
def test_the_environment_limits_the_default(monkeypatch, name, text, count):
    monkeypatch.setenv(name, text)
    assert tl.get_num_threads() == count
    tl.set_num_threads(5)
    assert tl.get_num_threads() == 5


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("membership", "files", "count"),
    [
        ("0::/", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/", {"cpu.max": "1000 100000\n"}, 1),
        ("0::/", {"cpu.max": "max 100000\n"}, 12),
        ("0::/a/b:c", {"a/cpu.max": "200000 100000", "a/b:c/cpu.max": "400000 100000"}, 2),
        ("0::/a", {"a/cpu.max": "200000 50000", "other/cpu.max": "100000 100000"}, 4),
        ("3:cpuset:/\n2:cpu,cpuacct:/a\n0::/", version_1("cpu/a", 200000), 2),
        ("2:cpu,cpuacct:/docker/unseen", version_1("cpu", 500000), 5),
        ("3:cpuset:/a\n2:cpu:/", version_1("cpu", -1) | version_1("cpu/a", 100000), 12),
    ],
)
def test_a_quota_limits_the_default(tmp_path, membership, files, count):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert tl.get_num_threads() == count
