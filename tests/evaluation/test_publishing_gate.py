import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lineartag.evaluation.metrics import Metrics
from lineartag.evaluation.publishing_gate import Candidate, Decision, History, Reference, decide_publication
from lineartag.evaluation.validation import Uncertainty, Validation

DAY_SECONDS = 86_400


def create_candidate(ndcg=0.3, rmse=0.9, *, popular_ndcg=0.05, popular_rmse=1.1, users=500, model="pooled"):
    """The per-user standard deviation is 0.25 for nDCG, and 0.5 for RMSE."""
    ndcg_error = 0.25 / users**0.5
    rmse_error = 0.5 / users**0.5
    validation = Validation(
        users=users,
        ratings=2 * users,
        model=Metrics(rmse, ndcg, 0, 0),
        popularity=Metrics(popular_rmse, popular_ndcg, 0, 0),
        uncertainty={
            "ndcg": Uncertainty(ndcg_error, z_score=(ndcg - popular_ndcg) / ndcg_error),
            "rmse": Uncertainty(rmse_error, z_score=(popular_rmse - rmse) / rmse_error),
        },
    )
    return Candidate(model, events=20 * users, validation=validation)


def create_reference(candidate, version=1, is_popularity_exempt=False):
    return Reference(candidate.model, candidate.events, candidate.validation, version, is_popularity_exempt)


SERVED = create_reference(create_candidate())


@pytest.mark.parametrize(
    ("candidate", "expected_reason"),
    [
        (create_candidate(0.27, 0.93), None),
        (create_candidate(0.216), "its nDCG@10 is 0.2160, and version 1's was 0.3000"),
        (create_candidate(0.1, model="adjusted"), "version 1's was 0.3000"),
        (create_candidate(rmse=1.05), "its RMSE is 1.0500, and version 1's was 0.9000"),
        (create_candidate(0.01), "popularity's is 0.0500"),
        (create_candidate(0.21, 1.035, popular_ndcg=0.035, popular_rmse=1.265), None),
        (create_candidate(0.15, popular_ndcg=0.025), "version 1's was 0.3000"),
        (create_candidate(users=20), "its event count is 400, and version 1's was 10,000"),
        (Candidate("pooled", 0, create_candidate().validation), "there is no feedback"),
    ],
)
def test_a_clearly_worse_refit_is_published_only_if_forced(candidate, expected_reason):
    reason = decide_publication(candidate, History([SERVED]), force=False).rejection_reason
    assert reason is None if expected_reason is None else expected_reason in reason
    assert decide_publication(candidate, History([SERVED]), force=True).rejection_reason is None


def test_metrics_that_are_not_finite_are_rejected_even_if_forced():
    assert "not finite" in decide_publication(create_candidate(rmse=float("nan")), History(), force=True)[0]


@given(st.lists(st.floats(0.7, 1.2), max_size=12))
def test_losses_do_not_accumulate_over_refits(factors):
    references = [create_reference(create_candidate(users=2_000))]
    for factor in factors:
        ndcg = references[-1].validation.model.ndcg * factor
        candidate = create_candidate(ndcg, users=2_000)
        if not decide_publication(candidate, History(references), force=False).rejection_reason:
            assert ndcg >= 0.8 * max(reference.validation.model.ndcg for reference in references) - 1e-9
            references.append(create_reference(candidate, version=len(references) + 1))


@pytest.mark.parametrize(("users", "is_published"), [(3, True), (30, False)])
def test_a_first_refit_is_rejected_only_if_its_loss_to_popularity_is_significant(users, is_published):
    candidate = create_candidate(0.02, popular_ndcg=0.2, users=users)
    assert (decide_publication(candidate, History(), force=False).rejection_reason is None) == is_published


@pytest.mark.parametrize(("users", "is_published"), [(30, False), (300, True)])
def test_a_version_of_a_small_site_is_no_reference_once_the_site_has_grown(users, is_published):
    history = History([create_reference(create_candidate(0.7, users=30))])
    decision = decide_publication(create_candidate(0.3, users=users), history, force=False)
    assert (decision.rejection_reason is None) == is_published


def test_a_forced_model_is_exempt_from_popularity_but_not_from_its_own_versions():
    forced = create_candidate(0.1, popular_ndcg=0.2, model="lineartag")
    assert decide_publication(forced, History([SERVED]), force=True) == Decision(None, True, True)
    history = History([create_reference(forced, is_popularity_exempt=True)])
    assert decide_publication(forced, history, force=False) == Decision(None, False, True)
    worse = create_candidate(0.03, popular_ndcg=0.2, model="lineartag")
    assert "version 1's" in decide_publication(worse, history, force=False).rejection_reason
    other_model = create_candidate(0.1, popular_ndcg=0.2, model="adjusted")
    assert "popularity's" in decide_publication(other_model, history, force=False).rejection_reason


def test_the_default_model_loses_its_exemption_once_it_recovers():
    history = History([create_reference(create_candidate(0.01), is_popularity_exempt=True)])
    assert decide_publication(create_candidate(0.3), history, force=False) == Decision(None, False, False)


@pytest.mark.parametrize(
    ("candidate", "rejection_count", "days", "is_published"),
    [
        (create_candidate(0.15), 70, 3.1, True),
        (create_candidate(0.15), 70, 2.9, False),
        (create_candidate(0.15), 1, 30, False),
        (create_candidate(0.15, model="adjusted"), 70, 30, False),
        (create_candidate(0.01), 70, 30, False),
    ],
)
def test_a_lasting_change_becomes_the_baseline_unless_popularity_is_better(
    candidate, rejection_count, days, is_published
):
    decision = decide_publication(candidate, History([SERVED], rejection_count, days * DAY_SECONDS), force=False)
    assert (decision.rejection_reason is None, decision.is_baseline) == (is_published, is_published)


def mark_temporal(candidate):
    return msgspec.structs.replace(
        candidate, validation=msgspec.structs.replace(candidate.validation, is_temporal=True)
    )


@pytest.mark.parametrize(
    ("ndcg", "is_served_temporal", "expected_reason"),
    [
        (0.17, True, None),
        (0.12, True, "its nDCG@10 is 0.1200, and version 1's was 0.3000"),
        (0.12, False, None),
        (0.01, False, "its nDCG@10 is 0.0100, and recent popularity's is 0.0500"),
    ],
)
def test_by_time_only_a_halving_counts_against_a_version_validated_likewise(ndcg, is_served_temporal, expected_reason):
    served = mark_temporal(SERVED) if is_served_temporal else SERVED
    decision = decide_publication(mark_temporal(create_candidate(ndcg)), History([served]), force=False)
    assert decision.rejection_reason == expected_reason
