FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/gpq && /opt/gpq/bin/pip install --no-cache-dir -c constraints.txt ".[imaging]"

FROM python:3.11-slim
RUN useradd --create-home --uid 1000 gpq && install -d -o gpq -g gpq /var/cache/gpq
COPY --from=build /opt/gpq /opt/gpq
ENV PATH=/opt/gpq/bin:$PATH GPQ_CACHE_DIR=/var/cache/gpq PYTHONUNBUFFERED=1
USER 1000:1000
# The kernels are machine code for this machine's CPU. On another, gpq compiles them again and adds
# them here. Any user may write, since numba uses no cache that it cannot write to.
RUN python -m gpq.service.runs._compiling && chmod -R a+rwX /var/cache/gpq
WORKDIR /home/gpq
ENTRYPOINT ["gpq"]
CMD ["--help"]
