# Sets GRADSMITH_HAS_CUDA. A toolkit that is missing, or that cannot work with this C++ compiler
# and its standard library, leaves the CUDA device out and breaks nothing else.
set(GRADSMITH_HAS_CUDA OFF)
if(NOT GRADSMITH_CUDA OR GRADSMITH_SANITIZE)
  return()
endif()
macro(gradsmith_without_cuda reason)
  if(GRADSMITH_CUDA STREQUAL "REQUIRED")
    message(FATAL_ERROR "The CUDA device cannot be built: ${reason}")
  endif()
  message(NOTICE "gradsmith: building without the CUDA device: ${reason}")
  return()
endmacro()

# By name: the search for it misses a conda compiler's sysroot.
set(CUDAToolkit_rt_LIBRARY rt CACHE STRING "")
find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublasLt)
  gradsmith_without_cuda("there is no toolkit with cuBLASLt")
endif()

if(CMAKE_VERSION VERSION_LESS 3.25.2)
  gradsmith_without_cuda("CMake before 3.25.2 has no C++20 for nvcc")
endif()

if(NOT CMAKE_CUDA_HOST_COMPILER)
  set(CMAKE_CUDA_HOST_COMPILER "${CMAKE_CXX_COMPILER}")
endif()
if(NOT GRADSMITH_NVCC_STATUS EQUAL 0)
  set(probe "${PROJECT_BINARY_DIR}/cuda_probe.cu")
  file(WRITE "${probe}" "#include <algorithm>\n#include <cmath>\n#include <span>\n#include <stdexcept>\nint main() {}\n")
  execute_process(
    COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" -std=c++20 -ccbin "${CMAKE_CUDA_HOST_COMPILER}"
            "${probe}" -o "${probe}.out"
    RESULT_VARIABLE status OUTPUT_FILE "${probe}.log" ERROR_FILE "${probe}.log")
  set(GRADSMITH_NVCC_STATUS "${status}" CACHE INTERNAL "")
endif()
if(NOT GRADSMITH_NVCC_STATUS EQUAL 0)
  gradsmith_without_cuda("nvcc does not work with this compiler; see ${probe}.log")
endif()

set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
if(NOT CMAKE_CUDA_ARCHITECTURES)
  # Later cards compile the code for 9.0 when they load it.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 89-real 90)
endif()
enable_language(CUDA)
set(GRADSMITH_HAS_CUDA ON)
