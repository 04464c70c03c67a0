gradsmith_library(kernels cpu/plain_device.cpp)
