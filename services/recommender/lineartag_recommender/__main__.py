"""python -m lineartag_recommender"""

from lineartag.application.service import run_service
from lineartag_recommender.workers import get_pool_size, run_primary

if __name__ == "__main__":
    run_service(run_primary, get_pool_size)
