"""The peers' settings, and the grids that they were chosen from. `--tune` searches the grids again."""

from itertools import product
from typing import Any, Generic, NamedTuple, TypeVar

from benchmarks.peers.lists import Ease, ImplicitAls, LightFm, TfIdfProfile
from benchmarks.peers.ratings import CornacMf, MyFm

T = TypeVar("T")

TUNING_FOLD = 1


class Tuned(NamedTuple, Generic[T]):
    chosen: T
    grid: list[T]


def _build_grid(peer: type[T], **axes: tuple[Any, ...]) -> list[T]:
    return [peer(**dict(zip(axes, values, strict=True))) for values in product(*axes.values())]


# These were the best of a few tried on fold 0, which can only favour the peers.
MYFM_ML1M = MyFm(rank=32)
MYFM_GOODBOOKS = MyFm(rank=16)
EASE_ML1M = Ease("likes", 500)
EASE_GOODBOOKS = Ease("all", 60)

# goodbooks keeps at most 100 ratings a book, so a negative weight on popularity would leak the test.
_TFIDF_GRID = _build_grid(
    TfIdfProfile,
    signal=("likes", "all"),
    idf_power=(0.5, 1, 2),
    length_power=(0.5, 1),
    popularity_weight=(0, 0.1, 0.3, 1),
)
TFIDF_ML1M = Tuned(
    TfIdfProfile("likes", 2, 0.5, 0.3),
    _TFIDF_GRID
    + _build_grid(
        TfIdfProfile, signal=("likes",), idf_power=(2, 3), length_power=(0, 0.25, 0.4), popularity_weight=(0.2, 0.5)
    ),
)
TFIDF_GOODBOOKS = Tuned(
    TfIdfProfile("likes", 1.5, 1, 0),
    _TFIDF_GRID
    + _build_grid(TfIdfProfile, signal=("likes",), idf_power=(1.5, 3), length_power=(1, 1.25), popularity_weight=(0,)),
)

ALS_VIEWS = Tuned(
    ImplicitAls(96, 35, 1.6),
    [
        *_build_grid(ImplicitAls, factors=(64, 128), penalty=(20, 40, 80), confidence=(0.5, 1, 2)),
        *_build_grid(ImplicitAls, factors=(96, 192), penalty=(35, 45, 60), confidence=(1.6, 2, 3)),
    ],
)
LIGHTFM_UNSEEN = Tuned(
    LightFm(96, 15, 0.05, True),
    [
        *_build_grid(LightFm, components=(32,), epochs=(2, 6), rate=(0.02, 0.05), item_ids=(False, True)),
        *_build_grid(LightFm, components=(32, 96), epochs=(5, 15), rate=(0.05,), item_ids=(True,)),
    ],
)

# The shorter a history, the more it pays to lean on plain co-occurrence, which a large penalty does.
_EASE_GRID = _build_grid(Ease, signal=("likes", "all"), penalty=(100, 500, 2500, 12_500, 62_500, 312_500, 1_562_500))
EASE_NEW_USERS = {
    1: Tuned(Ease("likes", 312_500), _EASE_GRID),
    3: Tuned(Ease("all", 312_500), _EASE_GRID),
    10: Tuned(Ease("likes", 12_500), _EASE_GRID),
}
EASE_BY_TIME = Tuned(Ease("likes", 500), _build_grid(Ease, signal=("likes", "all"), penalty=(100, 500, 2500)))

TARGET_RMSE = 0.842
# As hard as the target: Cornac's error is this much higher on the tuning fold than on fold 0.
TUNING_TARGET_RMSE = TARGET_RMSE + 0.0045
CORNAC_GRID = [
    *_build_grid(CornacMf, factors=(24, 48), rate=(0.005, 0.01, 0.02), penalty=(0.04, 0.055)),
    *_build_grid(CornacMf, factors=(40, 56, 64, 96), rate=(0.005, 0.007, 0.01), penalty=(0.035, 0.042)),
]
# The target is near the least error that Cornac reaches, so the quickest setting differs from split to split.
# These span the grid's front of time against error, and a run tries them all.
CORNAC_SHORTLIST = [
    CornacMf(40, 0.005, 0.042),
    CornacMf(64, 0.01, 0.042),
    CornacMf(64, 0.007, 0.035),
    CornacMf(64, 0.007, 0.042),
    CornacMf(96, 0.01, 0.042),
    CornacMf(96, 0.007, 0.035),
    CornacMf(96, 0.005, 0.042),
]
# A factor for each of the Tag Genome's tags, with the paper's rate, penalty and epochs.
CORNAC_FULL_RANK = CornacMf(factors=1128, rate=0.001, penalty=0.011, epochs=100)
