"""The trainer of the LinearTag paper's models and of its baselines."""

from scipy.sparse import csr_array

from lineartag.models.base import Interactions, Profiles, TrainingSet
from lineartag.models.paper.model import ARRAY_FORMAT, PaperConfig, PaperModel
from lineartag.training.trainer import FitResult, ModelTrainer, TrainingOptions


class PaperTrainer(ModelTrainer[PaperConfig, PaperModel]):
    readable_formats = (ARRAY_FORMAT,)
    deserialize = staticmethod(PaperModel.from_arrays)

    @classmethod
    def get_config_type(cls) -> type[PaperConfig]:
        return PaperConfig

    def fit(self, data: TrainingSet, options: TrainingOptions) -> FitResult:
        from lineartag.models.paper.training import fit_paper_model

        return FitResult(*fit_paper_model(self.name, data, self.config, options.progress, soft=options.soft_relevance))

    @staticmethod
    def fold_in(model: PaperModel, /, interactions: Interactions, relevance: csr_array, user_count: int) -> Profiles:
        from lineartag.models.paper.training import fold_in_users

        return fold_in_users(model, interactions, relevance, user_count)
