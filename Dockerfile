# Any Debian-like image with Python 3.11 or later and its venv module will do.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
# cpu or cuda.
ARG VARIANT=cpu
# For the CPU variant, an index to take torch from, such as PyTorch's own, which leaves out several GB of CUDA.
ARG TORCH_INDEX=""
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_CONSTRAINT=/source/constraints.txt PATH=/opt/coverset/bin:$PATH
WORKDIR /source
COPY constraints.txt ./
# The constraints file pins every version. Triton serves only torch.compile on a GPU.
# hadolint ignore=DL3013
RUN python3 -m venv /opt/coverset \
    && if [ "$VARIANT" != cpu ]; then TORCH_INDEX=""; fi \
    && pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch torchvision
COPY pyproject.toml README.md LICENSE NOTICE ./
COPY app app
COPY models models
# hadolint ignore=DL3013
RUN pip install ".[postgres]" \
    && if [ "$VARIANT" = cpu ]; then pip uninstall --yes triton; fi

FROM ${BASE_IMAGE}
# For the CUDA variant: torch's wheels bring the libraries, and the NVIDIA runtime mounts the driver.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp coverset \
    && install --directory --owner coverset --group coverset /data/calibration_store /data/models
COPY --from=build /opt/coverset /opt/coverset
ENV PATH=/opt/coverset/bin:$PATH COVERSET_STORE=/data/calibration_store COVERSET_MODELS=/data/models
USER 10001:10001
WORKDIR /data
VOLUME ["/data/calibration_store", "/data/models"]
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s CMD ["python3", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health/ready'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["coverset"]
CMD ["serve", "--host", "0.0.0.0"]
