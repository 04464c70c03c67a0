language: c++
# The default, Ubuntu 20.04, has too old a libstdc++. This must match the Dockerfile's tag.
base_os_version: ubuntu-24-04
