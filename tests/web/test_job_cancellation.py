"""Cancelling a job on the operator's page, in Chromium."""

from playwright.sync_api import expect

from lineartag.v1 import operations_pb2 as api


def test_queued_job_is_cancelled_after_a_confirmation(page, stack):
    page.goto("/operator#/models")
    with stack.paused("trainer-jobs"):
        job_id = stack.client.refit_model().id
        page.get_by_label("Cancel refit job").click()
        page.get_by_role("button", name="Keep job").click()
        assert stack.client.get_job(job_id).state == api.JOB_STATE_QUEUED
        page.get_by_label("Cancel refit job").click()
        page.get_by_role("button", name="Cancel job").click()
        expect(page.get_by_role("row").filter(has_text="An operator cancelled it")).to_contain_text("Cancelled")
    expect(page.get_by_label("Cancel refit job")).to_have_count(0)
    assert stack.client.get_job(job_id).state == api.JOB_STATE_CANCELLED
