"""Settings. Environment variables override the running local stack's settings, which override `settings.toml`."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import platformdirs

from lineartag.errors import InvalidInputError, LinearTagError, UnavailableError, quote
from lineartag.records import FeedbackPolicy, RatingScale

VARIABLE_PREFIX = "LINEARTAG_"
# `lineartag up` sets this for its services, which then read no file: the files hold secrets that not all of them need.
SUPERVISED_VARIABLE = VARIABLE_PREFIX + "SUPERVISED"
_NOT_RUNNING_MESSAGE = "LinearTag is not running from {path}. Start it with `lineartag up`, or set {variable}."
_DEFAULT_POLICY = FeedbackPolicy(RatingScale(0.5, 5.0))
_PATH_SETTINGS = ("tls_cert", "tls_key", "tls_ca")
_ORIGIN_PATTERN = re.compile(r"https?://([a-z0-9._-]+|\[[0-9a-f:]+\])(:\d+)?/?", re.IGNORECASE)


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The validated settings. The manual's settings reference describes each field."""

    postgres_url: str = ""
    redis_url: str = ""
    redis_cluster: bool = False
    broker_url: str = ""
    broker_is_private: bool = False
    host: str = "127.0.0.1"
    grpc_port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 50051
    web_port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 8080
    recommender_workers: Annotated[int, msgspec.Meta(ge=0, le=32)] = 0
    address: str = ""
    key: str = ""
    require_keys: bool = True
    public_url: str = ""
    web_origins: str = ""
    tls_cert: str = ""
    tls_key: str = ""
    tls: bool = False
    tls_ca: str = ""
    tls_name: str = ""
    private_hosts: str = ""
    rating_min: float | None = None  # None selects the stored value, or the default for a new deployment.
    rating_max: float | None = None
    view_weight: float = _DEFAULT_POLICY.view_weight
    click_weight: float = _DEFAULT_POLICY.click_weight
    save_weight: float = _DEFAULT_POLICY.save_weight
    half_life_days: float = _DEFAULT_POLICY.half_life_days
    refit_minutes: Annotated[float, msgspec.Meta(ge=0, le=1e6)] = 60.0
    view_days: Annotated[float, msgspec.Meta(ge=0, le=36_500)] = 0.0
    log_format: Literal["text", "json"] = "text"

    def __post_init__(self) -> None:
        _ = self.policy  # Its constructor validates the scale and the weights.
        for name, url in (("redis_url", self.redis_url), ("broker_url", self.broker_url)):
            if url and not url.startswith(("redis://", "rediss://")):
                raise InvalidInputError(f"{name} must start with redis:// or rediss://")
        if self.redis_cluster and not (self.redis_url and self.broker_url):
            raise InvalidInputError("redis_cluster requires redis_url, and a broker_url that is not a cluster's")
        if self.postgres_url and not self.postgres_url.startswith(("postgresql://", "postgres://")):
            raise InvalidInputError("postgres_url must start with postgresql://")
        try:
            ip_address(self.host)
        except ValueError:
            raise InvalidInputError(f"host must be an IP address, such as 0.0.0.0, got {quote(self.host)}") from None
        if bool(self.tls_cert) != bool(self.tls_key):
            raise InvalidInputError("tls_cert and tls_key must be set together")
        for name in ("public_url", "web_origins"):
            for origin in _split_list(getattr(self, name)):
                if not _ORIGIN_PATTERN.fullmatch(origin):
                    raise InvalidInputError(f"{name} must have the form https://HOST[:PORT], got {quote(origin)}")

    def __repr__(self) -> str:
        # The URLs contain passwords, and a repr appears in tracebacks and logs.
        return "Settings(…)"

    @property
    def scale(self) -> RatingScale:
        return self.override_scale(_DEFAULT_POLICY.scale)

    def override_scale(self, base: RatingScale) -> RatingScale:
        """Return `base` with `rating_min` and `rating_max` applied, where they are set."""
        low = base.low if self.rating_min is None else self.rating_min
        high = base.high if self.rating_max is None else self.rating_max
        return RatingScale(low, high)

    @property
    def policy(self) -> FeedbackPolicy:
        return FeedbackPolicy(self.scale, self.view_weight, self.click_weight, self.save_weight, self.half_life_days)

    @property
    def celery_broker_url(self) -> str:
        """`broker_url`, or `redis_url` if that is empty, with certificate verification enabled for TLS."""
        url = self.broker_url or self.get_required("redis_url")
        if url.startswith("rediss://") and "ssl_cert_reqs=" not in url:
            # Without this, Celery's broker accepts any certificate and its result backend does not start.
            url += ("&" if "?" in url else "?") + "ssl_cert_reqs=required"
        return url

    @property
    def needs_keys(self) -> bool:
        """`require_keys=false` applies only on loopback without TLS: a certificate implies remote callers."""
        return self.require_keys or bool(self.tls_cert) or not ip_address(self.host).is_loopback

    @property
    def uses_tls(self) -> bool:
        """Whether a client with these settings connects with TLS."""
        return bool(self.tls or self.tls_ca or self.tls_cert)

    @property
    def frontend_origins(self) -> list[str]:
        """`public_url` and `web_origins`, normalised as in a browser's Origin header."""
        origins = (url.lower().removesuffix("/") for url in _split_list(f"{self.public_url},{self.web_origins}"))
        return [origin.removesuffix(":443" if origin.startswith("https") else ":80") for origin in origins]

    def get_required(self, name: str) -> str:
        """Return a setting that a running stack or the operator must supply. Raise UnavailableError if it is empty."""
        value: str = getattr(self, name)
        if not value:
            variable = VARIABLE_PREFIX + name.upper()
            raise UnavailableError(_NOT_RUNNING_MESSAGE.format(path=get_data_directory(), variable=variable))
        return value

    def to_environment(self) -> dict[str, str]:
        """Return the environment variables from which `load_settings` reproduces these settings."""
        values = msgspec.structs.asdict(self)
        return {VARIABLE_PREFIX + name.upper(): "" if value is None else str(value) for name, value in values.items()}


class ProcessIdentity(msgspec.Struct, frozen=True):
    """A pid, and the start time in seconds since boot that distinguishes the process from one that reuses the pid."""

    pid: int
    start_time: float = msgspec.field(name="started")

    def may_be_running(self) -> bool:
        """Return True if this account has a process with the pid. It may be one that reuses the pid."""
        try:
            os.kill(self.pid, 0)
        except OSError:
            return False
        return True


class StackState(msgspec.Struct, frozen=True):
    """The state file that `lineartag up` writes to the data directory, through which other commands find the stack."""

    settings: Settings
    supervisor: ProcessIdentity
    children: dict[str, ProcessIdentity]
    ready: bool

    @staticmethod
    def get_path() -> Path:
        return get_data_directory() / "stack.json"

    @classmethod
    def read(cls) -> "StackState | None":
        try:
            return msgspec.json.decode(cls.get_path().read_bytes(), type=cls)
        except (FileNotFoundError, msgspec.DecodeError):  # A power failure can leave the file empty.
            return None


def get_data_directory() -> Path:
    """Return `LINEARTAG_HOME`, or the platform's data directory for the user, as an absolute path."""
    directory = os.environ.get(VARIABLE_PREFIX + "HOME") or platformdirs.user_data_dir("lineartag")
    return Path(directory).expanduser().absolute()


@contextmanager
def create_data_directory() -> Iterator[Path]:
    """Yield the data directory, creating it if necessary. An OSError, also from the block, becomes a LinearTagError."""
    directory = get_data_directory()
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield directory
    except OSError as error:
        message = f"Cannot use {directory} as the data directory: {error.strerror}."
        raise LinearTagError(f"{message} Set LINEARTAG_HOME to a writable directory.") from None


def get_log_path() -> Path:
    return get_data_directory() / "lineartag.log"


def load_settings(*, follow_stack: bool = True) -> Settings:
    """Read and validate the settings. If `follow_stack` is False, ignore those of a running local stack."""
    is_supervised = SUPERVISED_VARIABLE in os.environ
    values = {} if is_supervised else _read_settings_file()
    variables = {name: os.getenv(VARIABLE_PREFIX + name.upper()) for name in Settings.__struct_fields__}
    stack = StackState.read() if follow_stack and not is_supervised else None
    if stack and stack.supervisor.may_be_running():
        values |= msgspec.structs.asdict(stack.settings)
        # Port 0 means any free port, and the stack has already chosen one.
        variables = {name: value for name, value in variables.items() if not (name.endswith("_port") and value == "0")}
    values |= _resolve_paths({name: value for name, value in variables.items() if value}, Path())
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"Invalid setting: {str(error).replace('$.', '')}") from None


def find_misspelled_variables() -> dict[str, str]:
    """Map each unknown `LINEARTAG_*` variable to the known one that it resembles.

    A variable that resembles none is omitted, because other programs may use the prefix too.
    """
    from difflib import get_close_matches

    known_names = [name.upper() for name in (*Settings.__struct_fields__, "home", "settings", "broker_port")]
    names = {name.removeprefix(VARIABLE_PREFIX) for name in os.environ if name.startswith(VARIABLE_PREFIX)}
    return {
        VARIABLE_PREFIX + name: VARIABLE_PREFIX + match
        for name in names.difference(known_names)
        for match in get_close_matches(name.upper(), known_names, n=1, cutoff=0.75)
    }


def _split_list(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _resolve_paths(values: dict[str, Any], base_directory: Path) -> dict[str, Any]:
    """Make the path settings absolute, because the services run in a different working directory."""
    return values | {
        name: str((base_directory / Path(path).expanduser()).absolute())
        for name, path in values.items()
        if name in _PATH_SETTINGS and path and isinstance(path, str)
    }


def _read_settings_file() -> dict[str, Any]:
    explicit_path = os.environ.get(VARIABLE_PREFIX + "SETTINGS")
    path = Path(explicit_path) if explicit_path else get_data_directory() / "settings.toml"
    if not explicit_path and not path.exists():
        return {}
    try:
        return _resolve_paths(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"Cannot read the settings in {quote(path.name)}: {error}") from None
