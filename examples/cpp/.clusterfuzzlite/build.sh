#!/usr/bin/env bash
# Builds $OUT/LAYER_fuzzer for each registered layer, against an installed gradsmith.
# ClusterFuzzLite runs it in the project's folder under $SRC.
set -euo pipefail
checks=checks # the name given to gradsmith_add_checks
build=$WORK/build

# gradsmith_add_checks links this engine itself, and the mutator is written for it.
if [[ $LIB_FUZZING_ENGINE != -fsanitize=fuzzer ]]; then
  echo "gradsmith's targets need libFuzzer, not $LIB_FUZZING_ENGINE" >&2
  exit 2
fi
if [[ ${SANITIZER:-} == memory ]]; then
  echo "MemorySanitizer would need an instrumented LibTorch; use address or undefined" >&2
  exit 2
fi

# The image asks for libc++, but LibTorch's interface has libstdc++'s strings and containers in it.
cmake -S . -B "$build" -DCMAKE_CXX_COMPILER="$CXX" -DCMAKE_CXX_FLAGS="${CXXFLAGS//-stdlib=libc++/}"
cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
  --target "$checks" "${checks}_fuzzer"
fuzzer=$build/${checks}_fuzzer

# The targets run in another image, which has glibc and no LibTorch.
mkdir -p "$OUT/lib"
ldd "$fuzzer" |
  awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|resolv|util)\.so/ { print $3 }' |
  while read -r library; do
    folder=${library%/*} name=${library##*/}
    cp --dereference --remove-destination "$library" "$OUT/lib"
    # ldd lists a file once, though it may be needed under several names.
    find -L "$folder" -maxdepth 1 -samefile "$library" ! -name "$name" -printf '%f\n' |
      xargs -I '{}' ln --symbolic --force "$name" "$OUT/lib/{}"
    # A shared MKL, as in conda's LibTorch, opens the kernels for the processor as it runs.
    if [[ $name == libmkl_core.so* ]]; then
      cp --dereference "$folder"/libmkl_{avx,def,mc,vml_}*.so.* "$OUT/lib"
    fi
  done

layers=$(ASAN_OPTIONS=detect_leaks=0 "$build/$checks" subjects --json |
  awk -F '"' '$2 == "name" { print $4 }')
for layer in $layers; do
  # The name chooses the layer.
  target=$OUT/${layer}_fuzzer
  cp "$fuzzer" "$target"
  # $OUT is moved before it is used. Unlike a RUNPATH, an RPATH also serves the libraries' own needs.
  patchelf --force-rpath --set-rpath "\$ORIGIN/lib" "$target"
done
