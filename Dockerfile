FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
# The kernels that the build compiles serve only the versions that it has, so it takes the pins too.
RUN grep -E '^(llvmlite|numba|numpy)==' constraints.txt > /tmp/build.txt \
    && python -m venv /opt/gpq \
    && PIP_CONSTRAINT=/tmp/build.txt PIP_BUILD_CONSTRAINT=/tmp/build.txt \
    /opt/gpq/bin/pip install --no-cache-dir -c constraints.txt ".[imaging]"

FROM python:3.11-slim
RUN useradd --create-home --uid 1000 gpq && install -d -o gpq -g gpq /var/cache/gpq
COPY --from=build /opt/gpq /opt/gpq
ENV PATH=/opt/gpq/bin:$PATH GPQ_CACHE_DIR=/var/cache/gpq PYTHONUNBUFFERED=1 GPQ_IMAGE=1
USER 1000:1000
# Where the package has no code for the processor, as on ARM, this compiles it. Any user may write
# here, so that gpq can add the code for another processor.
RUN python -m gpq.service.runs._compiling && chmod -R a+rwX /var/cache/gpq
WORKDIR /home/gpq
ENTRYPOINT ["gpq"]
CMD ["--help"]
