"""python -m lineartag_tagger"""

import threading

from lineartag.application.service import run_service
from lineartag.storage.admin.heartbeats import start_heartbeat
from lineartag.storage.pages.tagger_loader import TaggerLoader
from lineartag.storage.store import Store
from lineartag_tagger.consumer import PageConsumer
from lineartag_tagger.scheduler import TrainingScheduler


def serve(store: Store) -> None:
    loader = TaggerLoader(store.database)
    threading.Thread(target=TrainingScheduler(store, loader).run, name="scheduler", daemon=True).start()
    start_heartbeat(store.redis, "tagger")
    PageConsumer(store, loader).run()


if __name__ == "__main__":
    run_service(serve)
