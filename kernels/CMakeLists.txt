gradsmith_library(kernels cpu/gemm.cpp cpu/plain_device.cpp cpu/sink.cpp cuda/plans.cpp)
gradsmith_fuzz_coverage(gradsmith_kernels)

if(GRADSMITH_HAS_CUDA)
  target_sources(gradsmith_kernels PRIVATE
    cuda/casts.cu cuda/cublas_gemm.cpp cuda/cuda_device.cpp cuda/maths.cu cuda/moves.cu
    cuda/rows.cu)
  target_compile_features(gradsmith_kernels PRIVATE cuda_std_20)
  target_compile_options(gradsmith_kernels PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--extended-lambda;--expt-relaxed-constexpr>")
  target_link_libraries(gradsmith_kernels PRIVATE CUDA::cudart_static CUDA::cublasLt)
else()
  target_sources(gradsmith_kernels PRIVATE cuda/absent.cpp)
endif()
