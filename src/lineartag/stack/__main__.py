"""The background supervisor that `lineartag up --detach` starts."""

import os
import sys
from contextlib import suppress

from lineartag.errors import LinearTagError
from lineartag.stack.supervisor import run_stack

try:
    with suppress(KeyboardInterrupt), run_stack() as supervisor:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # `start_detached` waits for this EOF.
        supervisor.wait()
except LinearTagError as error:
    sys.exit(str(error))
