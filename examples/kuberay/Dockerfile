# One image for the head and the workers. Build it from the root of a clone.
FROM vllm/vllm-openai:v0.32.0
# KubeRay's probes use wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md /src/
COPY tuner /src/tuner
COPY storage /src/storage
COPY compile_backends /src/compile_backends
COPY search_spaces /src/search_spaces
# The tuner and Ray get an environment of their own, which leaves vLLM's packages as they are.
RUN python3 -m venv /opt/tuner && /opt/tuner/bin/pip install --no-cache-dir /src "ray[default]"
ENV PATH="/opt/tuner/bin:$PATH"
ENTRYPOINT []
