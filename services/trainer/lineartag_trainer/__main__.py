"""python -m lineartag_trainer"""

import argparse
from typing import Literal

from lineartag.application.service import run_service
from lineartag.storage.store import Store


def run_role(store: Store, role: Literal["dispatcher", "profiles", "jobs"]) -> None:
    if role == "dispatcher":
        from lineartag_trainer.dispatcher import Dispatcher

        Dispatcher(store).run()
    else:
        from lineartag_trainer.worker import run_worker  # The dispatcher need not load the jobs' code.

        run_worker(store, role)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog=__doc__)
    parser.add_argument("role", choices=["dispatcher", "profiles", "jobs"])
    arguments = parser.parse_args()
    run_service(lambda store: run_role(store, arguments.role))
