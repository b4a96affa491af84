# One image for Dataflow's workers and for the Flex Template's launcher. `make image IMAGE=...` builds it, and sets
# PYTHON, BEAM and PINS to the versions on this machine, which must be the one that submits the job.
ARG PYTHON=3.11
ARG BEAM=2.78.0
# That of the workers, whatever machine builds the image.
ARG PLATFORM=linux/amd64

FROM --platform=${PLATFORM} apache/beam_python${PYTHON}_sdk:${BEAM} AS beam
FROM --platform=linux/amd64 gcr.io/dataflow-templates-base/python311-template-launcher-base AS launcher

FROM --platform=${PLATFORM} python:${PYTHON} AS build
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM --platform=${PLATFORM} python:${PYTHON}-slim
ARG BEAM
ARG PINS
COPY --from=build /wheels /wheels
RUN set -f; pins="${PINS:?build with make image, or pass what deploy/pins.py prints}" \
    && pip install --no-cache-dir $(find /wheels -name '*.whl') "apache-beam[gcp,aws]==${BEAM}" $pins && pip check
COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher
COPY deploy/launch.py /template/launch.py
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/launch.py
ENTRYPOINT ["/opt/apache/beam/boot"]
