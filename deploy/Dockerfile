# One image for Dataflow's workers and for the Flex Template's launcher. From the repository's root:
#   docker build -f deploy/Dockerfile -t IMAGE .
# Both versions must be those of the machine that submits the job.
ARG PYTHON=3.11
ARG BEAM=2.78.0

FROM apache/beam_python${PYTHON}_sdk:${BEAM} AS beam
FROM gcr.io/dataflow-templates-base/python311-template-launcher-base AS launcher

FROM python:${PYTHON} AS build
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM python:${PYTHON}-slim
ARG BEAM
COPY --from=build /wheels /wheels
RUN pip install --no-cache-dir /wheels/*.whl "apache-beam[gcp,aws]==${BEAM}"
COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher
COPY deploy/launch.py /template/launch.py
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/launch.py
ENTRYPOINT ["/opt/apache/beam/boot"]
