"""python -m lineartag_tagger.crawler"""

from lineartag.application.service import run_service
from lineartag_tagger.crawler.dispatcher import Crawler

if __name__ == "__main__":
    run_service(lambda store: Crawler(store).run())
