# bvcr-serve, on the CPU. docs/serving.md says how to run it.
FROM python:3.12-slim AS build
COPY pyproject.toml README.md /src/
COPY bvcr /src/bvcr
COPY export /src/export
COPY app /src/app
RUN python -m venv /opt/bvcr && /opt/bvcr/bin/pip install --no-cache-dir "/src[serve]"

FROM python:3.12-slim
COPY --from=build /opt/bvcr /opt/bvcr
ENV PATH=/opt/bvcr/bin:$PATH
# Kubernetes' runAsNonRoot takes only a number.
USER 65534:65534
EXPOSE 8000
# Unlike urllib and curl, http.client never goes through a proxy.
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000, timeout=5); c.request('GET', '/ready'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["bvcr-serve", "--host", "0.0.0.0", "--model", "/models/model.onnx"]
