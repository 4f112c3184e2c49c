# NVIDIA's Triton image, with delayed-fusion installed into the Python that its backend embeds.
FROM nvcr.io/nvidia/tritonserver:26.07-py3

# Triton's Python backend is supported only with NumPy 1.
COPY . /opt/delayed-fusion
RUN python3 -m pip install --no-cache-dir "/opt/delayed-fusion[local]" "numpy<2" \
    && useradd --create-home speech \
    && install -d -o speech /cache

USER speech
ENV DELAYED_FUSION_CACHE=/cache/exports HF_HOME=/cache/huggingface
VOLUME /cache
EXPOSE 8000 8001 8002

# This is the container's own interface. `docker run -p` decides who can reach it.
ENTRYPOINT ["delayed-fusion", "serve", "--host", "0.0.0.0"]
