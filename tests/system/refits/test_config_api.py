"""Setting a refit's config through gRPC and through Celery."""

import pytest

from lineartag.errors import InvalidInputError

from .helpers import load_ratings, query_value, wait_for_end


def refit_through_celery(app, **arguments):
    return app.send_task("lineartag.refit", kwargs=arguments, queue="lineartag").get(timeout=120)


def test_a_config_is_set_through_grpc_and_celery_and_is_listed(site, site_store, app):
    load_ratings(site)
    job = site.client.refit_model("pooled", force=True, config={"ease.neighbor_count": 7})
    assert wait_for_end(site_store, job.id).result["published"]
    config = site.client.list_model_versions()[-1].config
    assert config["ease.neighbor_count"] == "7"
    assert config["components"].startswith("popularity,")

    refit_through_celery(app, force=True, config={"ease.neighbor_count": None})
    assert site.client.list_model_versions()[-1].config["ease.neighbor_count"] == "300"


def test_an_invalid_config_is_rejected_before_a_job_exists(site, site_store, app):
    job_count = query_value(site_store, "select count(*) from jobs")
    with pytest.raises(InvalidInputError, match="'0' for epoch_count") as error:
        site.client.refit_model("adjusted", config={"epoch_count": 0})
    assert list(error.value.fields) == ["config"]
    with pytest.raises(InvalidInputError, match="Unknown config key 'xyz'"):
        refit_through_celery(app, config={"xyz": 1})
    assert query_value(site_store, "select count(*) from jobs") == job_count
