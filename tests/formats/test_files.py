import gzip
import os
import random
import stat
from contextlib import nullcontext
from pathlib import Path

import pytest

from placer.core.errors import InputError
from placer.formats import limits
from placer.formats.files import reading, require_writable, write_whole, writing


def content(path, max_bytes=1 << 30):
    with reading(path, max_bytes) as file:
        return file.read()


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left on device"), InputError)],
)
def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path, fault, raised):
    path = tmp_path / "plan.json"
    path.write_bytes(b"old")
    with pytest.raises(raised), writing(path) as file:
        file.write(b"new")
        raise fault
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_new_file_gets_ordinary_permissions_and_an_old_one_keeps_its_own(tmp_path):
    ordinary, path = tmp_path / "ordinary", tmp_path / "ours"
    ordinary.touch()
    write_whole(path, b"first")
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    write_whole(path, b"second")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"second", 0o640)


def test_writing_follows_a_link(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write_whole(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"


def test_a_pipe_is_written_in_place(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_whole(path, b"data")
        assert reader.read() == b"data"


def test_a_pipe_can_be_read():
    reader, writer = os.pipe()
    os.write(writer, gzip.compress(b"data"))
    os.close(writer)
    assert content(Path("/dev/fd", str(reader))) == b"data"
    os.close(reader)


def test_require_writable_names_the_fault_and_creates_nothing(tmp_path):
    require_writable(tmp_path / "plan.json")
    with pytest.raises(InputError, match=r"plan\.json: there is no folder"):
        require_writable(tmp_path / "absent" / "plan.json")
    with pytest.raises(InputError, match="it is a folder"):
        require_writable(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_holds_with_and_without_gzip(tmp_path, pack):
    path = tmp_path / "file"
    path.write_bytes(pack(b"x" * 100))
    assert content(path, 100) == b"x" * 100
    with pytest.raises(InputError, match="the limit for this kind of file"):
        content(path, 99)


def test_only_large_files_are_refused_for_expanding_too_much(tmp_path, monkeypatch):
    path = tmp_path / "zeros.gz"
    path.write_bytes(gzip.compress(bytes(1 << 20)))
    assert len(content(path)) == 1 << 20
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1 << 19)
    with pytest.raises(InputError, match="more than 200 times"):
        content(path)


def test_unreadable_paths_are_input_errors(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes(gzip.compress(b"some text")[:-6])
    for name, cause in [("absent", "No such file"), ("empty", "empty"), ("cut", "cut short"), ("", "folder")]:
        with pytest.raises(InputError) as error:
            content(tmp_path / name)
        assert cause in str(error.value).removeprefix(f"{tmp_path / name}: ")


@pytest.mark.parametrize(("spare", "noise", "is_read"), [(0, 0, True), (1, 0, False), (1, 100_000, True)])
def test_small_gzip_files_may_expand_freely_and_so_may_the_start_of_larger_ones(tmp_path, spare, noise, is_read):
    """Zeros shrink 1,000-fold, and noise not at all: 200 times 100 kB is more than the 16 MiB of zeros."""
    data = bytes(limits.FREE_GZIP_BYTES + spare) + random.Random(0).randbytes(noise)
    (tmp_path / "file").write_bytes(gzip.compress(data))
    with nullcontext() if is_read else pytest.raises(InputError, match="more than 200 times"):
        assert content(tmp_path / "file") == data
