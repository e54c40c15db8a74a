import pytest
from click.testing import CliRunner

from lineartag.cli import main
from lineartag.errors import InvalidInputError
from lineartag.records import RatingScale
from lineartag.runtime.settings import Settings
from lineartag.storage.store import Store


@pytest.fixture
def urls(new_servers):
    return new_servers()


@pytest.fixture
def run_command(urls, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ratings.csv").write_text("user,item,rating\nann,a,2\nann,b,4.5\n")

    def invoke(command, status=0, **settings):
        environment = {f"LINEARTAG_{name.upper()}": str(value) for name, value in (urls | settings).items()}
        result = CliRunner().invoke(main, command.split(), env=environment, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke


def start_service(urls, **settings):
    with Store(Settings(**urls, **settings), is_service=True) as store:
        return store.settings.scale


def test_import_with_another_scale_is_rejected(urls, run_command):
    start_service(urls)
    assert "the site's scale is 0.5 to 5" in run_command("import ratings ratings.csv", status=1, rating_max=10)
    assert run_command("export ratings").count("\n") == 1


def test_service_changes_the_scale_only_without_ratings(urls, run_command):
    start_service(urls)
    assert start_service(urls, rating_min=1, rating_max=10) == start_service(urls) == RatingScale(1, 10)
    run_command("import ratings ratings.csv")
    with pytest.raises(InvalidInputError, match="lineartag rating-scale 1 5"):
        start_service(urls, rating_max=5)


def test_command_converts_ratings_or_requires_them_in_range(urls, run_command):
    start_service(urls, rating_min=0)
    run_command("import ratings ratings.csv")
    assert "Unset them" in run_command("rating-scale 0 10", status=1, rating_max=5)
    assert "2 of the stored ratings are outside -1 to 1" in run_command("rating-scale -1 1", status=1)
    assert "Converted 2 ratings" in run_command("rating-scale 0 10 --convert")
    assert [line.split(",")[2] for line in run_command("export ratings").split()[1:]] == ["4.0", "9.0"]
    assert run_command("rating-scale") == "The rating scale is 0 to 10.\n"
