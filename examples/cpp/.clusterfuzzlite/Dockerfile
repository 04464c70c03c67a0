FROM gcr.io/oss-fuzz-base/base-builder:ubuntu-24-04

# Set these: gradsmith's git URL, a commit or tag in it, and pip's arguments for your torch.
# A CPU build of torch is far smaller than the default.
ARG GRADSMITH_URL=""
ARG GRADSMITH_REF=main
ARG TORCH=torch

RUN apt-get update && apt-get install --yes --no-install-recommends \
      g++ libfmt-dev libcli11-dev libtomlplusplus-dev nlohmann-json3-dev libpugixml-dev
RUN pip3 install --no-cache-dir $TORCH

# gradsmith is not the code under test, so it is built once and without sanitizers. The image's
# CXXFLAGS ask for libc++, and LibTorch's ABI is that of libstdc++.
RUN git clone "${GRADSMITH_URL:?set it in the Dockerfile}" /tmp/gradsmith && \
    git -C /tmp/gradsmith checkout "$GRADSMITH_REF" && \
    CXX=g++ CXXFLAGS="" cmake -S /tmp/gradsmith -B /tmp/gradsmith/build \
      -DGRADSMITH_TESTS=OFF -DGRADSMITH_PYTHON=OFF -DGRADSMITH_CUDA=OFF && \
    cmake --build /tmp/gradsmith/build --parallel "$(nproc)" && \
    cmake --install /tmp/gradsmith/build --prefix /usr/local && \
    rm -rf /tmp/gradsmith

COPY . $SRC/my_layers
WORKDIR $SRC/my_layers
COPY .clusterfuzzlite/build.sh $SRC/
