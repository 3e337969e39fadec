# docker build -f docker/Dockerfile --target cpu -t sweeper:cpu .
# docker build -f docker/Dockerfile --target cuda -t sweeper:cuda .
FROM python:3.12-slim-bookworm AS base
# KubeRay's probes call wget, and Ray's launcher calls rsync and ssh. Triton compiles its launcher with gcc.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 sweeper \
    && install -d -o 1000 /home/sweeper/.ray
ENV PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1 RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true
WORKDIR /src
COPY pyproject.toml README.md docker/cpu-torch.sh ./
COPY sweeper sweeper
COPY trainables trainables
COPY search_spaces search_spaces

FROM base AS cpu
# hadolint ignore=DL3013
RUN ./cpu-torch.sh /usr/local/bin && pip install --no-cache-dir '.[language,server]'
USER 1000
# Ray's launcher mounts the token under the image's HOME.
ENV HOME=/home/sweeper
WORKDIR /home/sweeper
CMD ["sweeper", "--help"]

# torch's usual build brings its own CUDA libraries. The host needs only the driver and the container toolkit.
FROM base AS cuda
# boto3 and Google's client are for the autoscaler, which runs on the head.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir '.[language,server]' boto3 google-api-python-client
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
# Ray's launcher mounts the token under the image's HOME.
ENV HOME=/home/sweeper
WORKDIR /home/sweeper
CMD ["sweeper", "--help"]
