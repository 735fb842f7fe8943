# From the repository's root: docker build -f deploy/Dockerfile -t tripcoil .
FROM python:3.11-slim AS build
ENV PATH=/opt/tripcoil/bin:$PATH HF_HOME=/opt/models ORT_DISABLE_TELEMETRY=1
WORKDIR /source
COPY . .
RUN python -m venv /opt/tripcoil && pip install --no-cache-dir ".[embeddings,kafka,msk]"
# Fetches the embedding model as the server would, and fails the build if it cannot be used.
RUN python -P deploy/fetch_model.py && chmod -R a+rX /opt/models

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home tripcoil && install -d -o 10001 -m 700 /data
COPY --from=build /opt/tripcoil /opt/tripcoil
COPY --from=build /opt/models /opt/models
ENV PATH=/opt/tripcoil/bin:$PATH HF_HOME=/opt/models HF_HUB_OFFLINE=1 ORT_DISABLE_TELEMETRY=1 TRIPCOIL_DATA_DIR=/data
USER 10001
WORKDIR /data
EXPOSE 4317 4318 4319
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:4319/readyz', timeout=5)"]
# Options after the image's name are added to these. Listening beyond loopback needs TRIPCOIL_AGENT_TOKEN.
ENTRYPOINT ["tripcoil", "serve", "--otlp-grpc=0.0.0.0:4317", "--otlp-http=0.0.0.0:4318", "--control=0.0.0.0:4319"]
