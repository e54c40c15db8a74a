version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
# CI compares the API with proto/released.binpb: a file, since a shallow clone has no earlier commit.
# Renew it with each release: ./run buf build --exclude-source-info --output proto/released.binpb
breaking:
  use:
    - FILE
