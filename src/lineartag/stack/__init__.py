"""The local stack that `lineartag up` runs: the databases and the services, under one supervisor."""
