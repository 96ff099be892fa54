# From the repository's root: docker build -f cluster/Dockerfile -t YOUR_REGISTRY/rayrec:0.2.0 .
FROM rayproject/ray:2.61.0-py314-gpu

ENV RAY_SERVE_THROUGHPUT_OPTIMIZED=1 RAY_SERVE_ENABLE_HA_PROXY=1 RAY_USAGE_STATS_ENABLED=0
# Launcher and KubeRay files set the real bucket.
ENV RAYREC_STORAGE=s3://YOUR_BUCKET/rayrec

COPY --chown=ray pyproject.toml constraints.txt README.md LICENSE /tmp/rayrec/
COPY --chown=ray rayrec /tmp/rayrec/rayrec
COPY --chown=ray data /tmp/rayrec/data
COPY --chown=ray search_spaces /tmp/rayrec/search_spaces
RUN pip install --no-cache-dir -c /tmp/rayrec/constraints.txt /tmp/rayrec && rm -r /tmp/rayrec
