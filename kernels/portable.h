// Marks per-element maths that the CPU and CUDA kernels share.
#pragma once

#ifdef __CUDACC__
#define GRADSMITH_PORTABLE __host__ __device__ inline
#else
#define GRADSMITH_PORTABLE inline
#endif
