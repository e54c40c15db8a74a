# One image for every service. Build it from the repository's root.
FROM python:3.13-slim AS build
RUN pip install --no-cache-dir "uv>=0.14,<0.15"
ENV UV_PROJECT_ENVIRONMENT=/opt/lineartag UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy
WORKDIR /source
# The dependencies first, so that a change to the code reuses their layer.
COPY pyproject.toml uv.lock README.md ./
RUN uv sync --frozen --no-dev --no-install-project
COPY src src
COPY services services
RUN uv sync --frozen --no-dev --no-editable

FROM python:3.13-slim
# 999 is also the uid of the Postgres and Valkey images, so every container can read the mode 0600 secrets.
RUN useradd --uid 999 --home-dir /data --no-create-home lineartag \
    && install --directory --owner lineartag --mode 700 /data /secrets
COPY --from=build /opt/lineartag /opt/lineartag
ENV PATH=/opt/lineartag/bin:$PATH PYTHONUNBUFFERED=1 LINEARTAG_HOME=/data
# A numeric uid lets an orchestrator verify that the user is not root.
USER 999
WORKDIR /data
