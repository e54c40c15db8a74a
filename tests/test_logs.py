import json
import subprocess
import sys

PROGRAM = """
import sys, warnings
from lineartag.runtime.logs import configure_logging, log, use_trace_ids
configure_logging(sys.argv[1])
with use_trace_ids("one", "two"):
    try:
        raise ValueError("first\\nERROR forged\\x1b[2J \\ud800")
    except ValueError:
        log.exception("Reading %s failed.", "a\\u2028b")
warnings.warn("long\\nwarning")
"""


def run_program(log_format):
    return subprocess.check_output([sys.executable, "-c", PROGRAM, log_format]).decode().split("\n")[:-1]


def test_text_event_is_one_escaped_line():
    failure, warning = run_program("text")
    assert failure == (
        r"ERROR Reading a\u2028b failed. ValueError: first\nERROR forged\x1b[2J \ud800"
        " (at <string>:7 <module>) [one two]"
    )
    assert warning.startswith("WARNING ")


def test_json_event_has_level_ids_and_frames():
    failure, warning = map(json.loads, run_program("json"))
    assert (failure["level"], failure["ids"], failure["frames"]) == ("ERROR", ["one", "two"], ["<string>:7 <module>"])
    assert warning.keys() == {"time", "level", "message"}
