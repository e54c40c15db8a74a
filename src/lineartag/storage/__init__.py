"""Postgres is the source of truth, and Redis holds the serving cache and the streams. `Store` joins the two."""
