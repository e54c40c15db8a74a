import os

import pytest

from lineartag.runtime.atomic_files import replace_atomically


@pytest.fixture(autouse=True)
def _default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.mark.parametrize(
    ("private", "old_mode", "expected_mode"),
    [(True, None, 0o600), (True, 0o644, 0o600), (False, None, 0o644), (False, 0o440, 0o440)],
)
def test_replacement_has_expected_mode(tmp_path, private, old_mode, expected_mode):
    path = tmp_path / "ratings.csv.gz"
    if old_mode:
        path.touch(old_mode)
    with replace_atomically(path, private=private) as temporary_path:
        assert temporary_path.suffix == ".gz"
        assert temporary_path.stat().st_mode & 0o077 & ~expected_mode == 0
        temporary_path.write_text("new")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == expected_mode


def test_exception_keeps_old_content_and_deletes_temporary_file(tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_text("old")

    def write_and_fail():
        with replace_atomically(path, private=False) as temporary_path:
            temporary_path.write_text("partial")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_fail()
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"
