from pathlib import Path

import msgspec
import pytest

from lineartag.errors import InvalidInputError, UnavailableError
from lineartag.runtime.credentials import Claims
from lineartag.runtime.settings import ProcessIdentity, Settings, get_data_directory, load_settings
from lineartag.stack.container_secrets import write_secrets


def write_settings(text):
    get_data_directory().mkdir()
    (get_data_directory() / "settings.toml").write_text(text, encoding="utf-8-sig")


def test_environment_overrides_file(monkeypatch):
    write_settings("rating_min = 1\nrating_max = 10")
    monkeypatch.setenv("LINEARTAG_RATING_MAX", "100")
    assert (load_settings().rating_min, load_settings().rating_max) == (1, 100)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("grpc_prot = 1", "grpc_prot"),
        ("grpc_port = 70000", "grpc_port"),
        ("rating_min = 9", "below rating_max"),
        ("redis_url = 'localhost'", "redis://"),
        ("grpc_port =", "Cannot read the settings"),
    ],
)
def test_error_names_invalid_setting(text, expected_message):
    write_settings(text)
    with pytest.raises(InvalidInputError, match=expected_message):
        load_settings()


def test_missing_required_setting_suggests_up():
    with pytest.raises(UnavailableError, match="lineartag up"):
        load_settings().get_required("postgres_url")


def test_container_secrets_are_private_and_stable(tmp_path, monkeypatch):
    write_secrets(tmp_path)
    password = (tmp_path / "postgres-password").read_text()
    write_secrets(tmp_path)
    monkeypatch.setenv("LINEARTAG_SETTINGS", str(tmp_path / "settings.toml"))
    assert load_settings().postgres_url == f"postgresql://lineartag:{password}@postgres:5432/postgres"
    assert password not in repr(load_settings())
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


def test_every_setting_is_documented():
    rows = (Path(__file__).parents[1] / "docs" / "reference" / "settings.md").read_text().split("\n| `")[1:]
    documented_names = [name.strip("` ") for row in rows for name in row.partition("|")[0].split(",")]
    assert sorted(documented_names) == sorted(Settings.__struct_fields__)


def test_process_start_time_keeps_its_stored_name():
    assert msgspec.json.decode(b'{"pid": 7, "started": 1.5}', type=ProcessIdentity) == ProcessIdentity(7, 1.5)


def test_token_claims_keep_their_encoded_names():
    claims = Claims(user="ann", expiry=9, may_write=True, may_add_pages=False)
    assert msgspec.to_builtins(claims) == {"sub": "ann", "exp": 9, "writes": True, "adds_pages": False}
