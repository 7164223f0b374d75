# docs/deploying.md describes this image.

# Kernels are cached by processor. Naming one lets those compiled here serve on other machines.
FROM debian:bookworm-slim AS for-amd64
ENV NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=""

FROM debian:bookworm-slim AS for-arm64
ENV NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES=""

# BuildKit sets TARGETARCH. A default in an ARG line would replace its value, so the one for older builders is here.
FROM for-${TARGETARCH:-amd64}
ARG EXTRAS=serve,postgres
ENV PATH=/opt/purerec/bin:$PATH NUMBA_CACHE_DIR=/var/cache/purerec

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libgomp1 python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home purerec \
    && install --directory --owner purerec --group purerec /srv/purerec /var/cache/purerec

COPY pyproject.toml README.md LICENSE /tmp/source/
COPY src /tmp/source/src
RUN python3 -m venv /opt/purerec \
    && pip install --no-cache-dir "/tmp/source[$EXTRAS]" \
    && rm -rf /tmp/source

COPY deploy /opt/purerec/deploy
USER 10001
WORKDIR /srv/purerec
RUN python /opt/purerec/deploy/compile_kernels.py

EXPOSE 8000
HEALTHCHECK --start-period=2h \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["purerec"]
CMD ["serve", "shop.purerec", "--host", "0.0.0.0"]
