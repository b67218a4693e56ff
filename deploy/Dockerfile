# From the repository's root:
#   docker build -f deploy/Dockerfile -t rllib-ntk:0.1.0-cpu .
#   docker build -f deploy/Dockerfile -t rllib-ntk:0.1.0-gpu --build-arg DEVICE=gpu .
ARG RAY_VERSION=2.61.0
ARG DEVICE=cpu
FROM rayproject/ray:${RAY_VERSION}-py314-${DEVICE}
ARG RAY_VERSION
ARG DEVICE

# torch has a layer of its own, as it is most of the image. Its default build brings CUDA along.
RUN if [ "$DEVICE" = cpu ]; then index="--index-url https://download.pytorch.org/whl/cpu"; fi \
    && pip install --no-cache-dir $index torch==2.13.0

COPY --chown=1000:100 pyproject.toml constraints.txt README.md LICENSE /home/ray/rllib-ntk/
COPY --chown=1000:100 rllib_ntk /home/ray/rllib-ntk/rllib_ntk
COPY --chown=1000:100 tune_configs /home/ray/tune_configs
# Every node of a cluster must run the same Ray, so pip may not move it.
RUN pip install --no-cache-dir -c /home/ray/rllib-ntk/constraints.txt "ray[rllib,default]==${RAY_VERSION}" swig setuptools /home/ray/rllib-ntk \
    && pip install --no-cache-dir -c /home/ray/rllib-ntk/constraints.txt --no-build-isolation box2d-py

ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
WORKDIR /home/ray
