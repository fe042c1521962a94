# Build from the root of a clone. torch's wheels bring CUDA, and the node brings the driver.
FROM python:3.12-slim
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and leaves it to the image to find it.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV PATH=$PATH:/usr/local/nvidia/bin

# torch.compile needs a compiler, and KubeRay's health probes may call wget.
RUN apt-get update && apt-get install -y --no-install-recommends g++ wget && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/catsweep
COPY pyproject.toml constraints.txt README.md ./
COPY analysis analysis
COPY orchestrator orchestrator
COPY search_spaces search_spaces
COPY trainables trainables
# A RayJob needs the Jobs server, which ray[tune] lacks.
RUN pip install --no-cache-dir -c constraints.txt . 'ray[default]'

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
