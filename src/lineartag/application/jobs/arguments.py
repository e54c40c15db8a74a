"""The arguments of each kind of job. A Celery message is validated against them before it becomes a job."""

from typing import Annotated, Any

import msgspec

from lineartag.crawling.urls import normalize_url
from lineartag.errors import InvalidInputError
from lineartag.files.options import DateOrder
from lineartag.records import FeedbackKind, check_id, check_text
from lineartag.storage.jobs.job_queue import JobKind
from lineartag.training.registry import check_model_name
from lineartag.v1.wire import DEFAULT_LIST_LENGTH, MAX_BATCH_ROWS, MAX_LIST_LENGTH

MAX_PATH_LENGTH = 4_096
Name = Annotated[str, msgspec.Meta(max_length=1_000, pattern=r"^[^\x00]*$")]


class Arguments(msgspec.Struct, forbid_unknown_fields=True):
    pass


class RefitArguments(Arguments):
    model: str | None = None
    force: bool = False
    config: dict[Name, Any] | msgspec.UnsetType = msgspec.UNSET  # `submit_refit` validates the keys and values.
    warm: bool | msgspec.UnsetType = msgspec.UNSET

    def __post_init__(self) -> None:
        if self.model is not None:
            check_model_name(self.model)


class PublishArguments(Arguments):
    version: int


class FileArguments(Arguments):
    path: str

    def __post_init__(self) -> None:
        check_text("path", self.path, MAX_PATH_LENGTH)


class ImportArguments(FileArguments):
    what: Annotated[str, msgspec.Meta(pattern="^[a-z]{1,20}$")]
    kind: FeedbackKind = FeedbackKind.RATING
    add: bool = False
    min_relevance: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0
    genome: bool = False
    overwrite: bool = False
    include_erased: bool = False
    columns: dict[Name, Name] = {}
    ignore: list[Name] = []
    header: list[Name] = []
    sheet: Name | None = None
    encoding: Name | None = None
    dates: DateOrder | None = None
    skip_bad_rows: bool = False


class ExportListsArguments(FileArguments):
    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_LIST_LENGTH)] = DEFAULT_LIST_LENGTH


class CrawlArguments(Arguments):
    urls: Annotated[list[str], msgspec.Meta(min_length=1, max_length=MAX_BATCH_ROWS)]

    def __post_init__(self) -> None:
        for url in self.urls:
            normalize_url(url)


class RetagArguments(Arguments):
    items: Annotated[list[str], msgspec.Meta(min_length=1, max_length=MAX_BATCH_ROWS)] | None = None

    def __post_init__(self) -> None:
        for item in self.items or ():
            check_id("item", item)


_ARGUMENT_TYPES: dict[JobKind, type[Arguments]] = {
    JobKind.REFIT: RefitArguments,
    JobKind.PUBLISH: PublishArguments,
    JobKind.IMPORT: ImportArguments,
    JobKind.EXPORT_LISTS: ExportListsArguments,
    JobKind.CRAWL: CrawlArguments,
    JobKind.RETAG: RetagArguments,
}


def validate_job_arguments(kind: JobKind, positional: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of a Celery task by name, with their defaults, or raise InvalidInputError."""
    names = _ARGUMENT_TYPES[kind].__struct_fields__
    try:
        if len(positional) > len(names):
            raise msgspec.ValidationError(f"It takes {', '.join(names)}")
        validated = msgspec.convert(dict(zip(names, positional, strict=False)) | keywords, _ARGUMENT_TYPES[kind])
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"Invalid argument of {kind}: {str(error).replace('$.', '')}") from None
    arguments: dict[str, Any] = msgspec.to_builtins(validated)
    return arguments
