"""Generate the gRPC stubs from proto/. With --check, fail if the committed stubs are out of date."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
STUB_PATTERN = "lineartag/v1/*_pb2*.py*"
# The generators add checks that reject any older runtime. The stubs contain only descriptors and method tables, and
# tests/test_client_package.py runs them on the oldest runtimes that the client supports, so the checks are removed.
VERSION_CHECK = re.compile(
    r"^from google.protobuf import runtime_version .*\n"
    r"|^_runtime_version.ValidateProtobufRuntimeVersion\(\n(?:    .*\n)+\)\n"
    r"|^import warnings\n"
    r"|^GRPC_GENERATED_VERSION = (?:.*\n)+?    \)\n"
    r"|^GRPC_(?:GENERATED_)?VERSION: str\n",
    re.MULTILINE,
)


def generate_stubs(output_directory: Path) -> None:
    protos = sorted((ROOT / "proto").rglob("*.proto"))
    service_protos = [path for path in protos if "\nservice " in path.read_text()]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}"]
    for code_plugin, types_plugin, paths in (("python", "mypy", protos), ("grpc_python", "mypy_grpc", service_protos)):
        options = [f"--{code_plugin}_out={output_directory}", f"--{types_plugin}_out=quiet:{output_directory}"]
        subprocess.run([*protoc, *options, *paths], check=True)
    for path in output_directory.glob(STUB_PATTERN):
        path.write_text(VERSION_CHECK.sub("", path.read_text()))


def read_stubs(directory: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in directory.glob(STUB_PATTERN)}


if __name__ == "__main__":
    if "--check" not in sys.argv:
        generate_stubs(ROOT / "src")
        sys.exit()
    with tempfile.TemporaryDirectory() as temporary_directory:
        generate_stubs(Path(temporary_directory))
        if read_stubs(Path(temporary_directory)) != read_stubs(ROOT / "src"):
            sys.exit("The stubs are out of date. Run: ./run python tools/generate_stubs.py")
