"""The trainer of the default model: it fits the components, then their blend, and then the bound on tag weights."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

from threadpoolctl import threadpool_limits

from lineartag.models.base import TrainingSet
from lineartag.models.pooled.component import ComponentInput, FitContext, ScoreComponent
from lineartag.models.pooled.config import COMPONENT_TYPES, PooledConfig, get_pooled_config_type
from lineartag.models.pooled.model import ARRAY_FORMAT, POOLED_MODEL, POSITIONAL_FORMAT, PooledModel
from lineartag.models.serialization import add_prefix, decode_value, encode_values, select_prefixed
from lineartag.models.subtasks import Arrays, SubtaskRunner, TaskGroup
from lineartag.training.blending import fit_blend, sample_blend_batches
from lineartag.training.holdout import TemporalHoldout
from lineartag.training.max_tag_weight import calibrate_max_tag_weight
from lineartag.training.temporal_blending import fit_temporal_blend
from lineartag.training.trainer import FitResult, ModelTrainer, TrainingOptions

Components = Mapping[str, ScoreComponent[Any]]

# The part of a fit's progress that the components account for.
_COMPONENTS_PERCENT = 90


class PooledTrainer(ModelTrainer[PooledConfig, PooledModel]):
    readable_formats = (POSITIONAL_FORMAT, ARRAY_FORMAT)
    uses_validation = True
    get_config_type = staticmethod(get_pooled_config_type)
    fold_in = staticmethod(PooledModel.fold_in)
    deserialize = staticmethod(PooledModel.from_arrays)

    def fit(self, data: TrainingSet, options: TrainingOptions) -> FitResult:
        untrained = PooledModel.create_untrained(data.scale, self.config, has_times=options.signals is not None)
        model = cast(PooledModel, options.previous or untrained)
        components = {
            name: component if component.uses_warm_start else untrained.components[name]
            for name, component in model.components.items()
        }
        component_input = model.create_input(data.interactions, data.relevance, data.user_count)
        with _limit_blas_threads():
            model = replace(model, components=fit_components(components, component_input, options))
            if isinstance(options.validation, TemporalHoldout):
                model = fit_temporal_blend(model, data, options.validation)
            elif options.validation is not None:
                batches = sample_blend_batches(model, data, options.validation)
                model = replace(model, blend=fit_blend(model, batches, len(data.interactions.users)))
            model = replace(model, max_tag_weight=calibrate_max_tag_weight(model, data, options.signals))
        if options.progress:
            options.progress(100, 100)
        return FitResult(model)

    @staticmethod
    def create_subtask_runner(group: TaskGroup) -> SubtaskRunner:
        component_type = COMPONENT_TYPES[group.kind.removeprefix(f"{POOLED_MODEL}.")]
        arrays = group.inputs["task"]
        config = decode_value(arrays, "config", component_type.config_type)
        component = component_type.from_arrays(select_prefixed(arrays, "component"), config=config)
        data = ComponentInput.from_arrays(group.inputs["data"])
        runner = component.create_subtask_runner(data, select_prefixed(arrays, "input"), FitContext())

        def run_subtask(index: int) -> Arrays:
            with _limit_blas_threads():
                return runner(index)

        return run_subtask


def fit_components(components: Components, data: ComponentInput, options: TrainingOptions) -> Components:
    """Fit `components` in dependency order, sharing the long fits among workers. The result has the same order."""
    fitted: dict[str, ScoreComponent[Any]] = {}
    data_arrays = data.to_arrays()
    total_cost = sum(component.fit_cost for component in components.values())

    def report_progress(name: str, done: int, total: int) -> None:
        cost = sum(component.fit_cost for component in fitted.values()) + components[name].fit_cost * done // total
        if options.progress:
            options.progress(_COMPONENTS_PERCENT * cost // total_cost, 100)

    def run_subtasks(name: str, inputs: Arrays, count: int, runner: SubtaskRunner) -> Iterator[Arrays]:
        task = encode_values({"component": components[name], "config": components[name].config})
        payloads = {"data": data_arrays, "task": task | add_prefix(inputs, "input")}
        return options.executor(TaskGroup(f"{POOLED_MODEL}.{name}", payloads, count), runner)

    def submit_fit(name: str) -> Iterator[Arrays]:
        context = FitContext(progress=partial(report_progress, name))
        return run_subtasks(name, {}, 1, components[name].create_subtask_runner(replace(data), {}, context))

    def get_fitted(name: str) -> ScoreComponent[Any]:
        component = components[name]
        if name in submitted:
            fitted[name] = component.from_arrays(next(submitted.pop(name)), config=component.config)
        elif name not in fitted:
            dependencies = {dependency: get_fitted(dependency) for dependency in component.dependencies}
            context = FitContext(dependencies, partial(report_progress, name), partial(run_subtasks, name))
            # A copy of the input, whose cached matrices are freed after this fit.
            fitted[name] = component.fit(replace(data), context)
        report_progress(name, 0, 1)
        return fitted[name]

    # The longest fit is submitted first and awaited last, so that other workers run it meanwhile.
    by_cost = sorted(components, key=lambda name: components[name].fit_cost)
    submitted = {name: submit_fit(name) for name in reversed(by_cost) if components[name].is_subtask}
    for name in by_cost:
        get_fitted(name)
    return {name: fitted[name] for name in components}


def _limit_blas_threads() -> threadpool_limits:
    """A fit makes thousands of small BLAS calls, whose threads mostly wait for each other on a busy machine."""
    import scipy.linalg  # noqa: F401  # SciPy has its own BLAS, and the limit applies only to loaded libraries.

    return threadpool_limits(1, "blas")
