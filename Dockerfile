# NVIDIA's Triton image, with delayed-fusion installed into the Python that its backend embeds.
FROM nvcr.io/nvidia/tritonserver:26.07-py3

COPY . /opt/delayed-fusion
RUN /opt/delayed-fusion/deploy/install \
    && useradd --create-home --uid 10001 speech \
    && install -d -o speech /cache

USER 10001
ENV DELAYED_FUSION_CACHE=/cache/exports HF_HOME=/cache/huggingface NUMBA_CACHE_DIR=/cache/numba
VOLUME /cache
EXPOSE 8000 8001 8002 8080

# The metrics port opens once every model is loaded, and needs neither TLS nor the secret. The first
# start downloads and exports the models, and builds the engine.
HEALTHCHECK --start-period=45m --interval=10s --timeout=5s \
    CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8002); c.request('GET', '/metrics'); exit(b'delayed_fusion_ready 1' not in c.getresponse().read().splitlines())"]

# It listens on loopback. Add `--host 0.0.0.0` to reach it through a published port, and
# `--api-port 8080` for OpenAI's API and the page.
# NVIDIA's own entry point sets up CUDA's forward compatibility, for a driver older than the image.
ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh", "delayed-fusion", "serve", "--device", "cuda", "--backend", "tensorrt"]
