add_library(gradsmith_options INTERFACE)
target_compile_features(gradsmith_options INTERFACE cxx_std_20)
# Contraction would make results depend on the compiler and the processor.
target_compile_options(gradsmith_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-Wall;-Wextra;-Wno-missing-field-initializers>")
# Keeps ATen's headers to the operators that a file names.
target_compile_definitions(gradsmith_options INTERFACE AT_PER_OPERATOR_HEADERS)
if(GRADSMITH_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_compile_options(gradsmith_options INTERFACE ${sanitizers})
  target_link_options(gradsmith_options INTERFACE ${sanitizers})
endif()

# The library gradsmith_NAME for the present folder. Its headers are "gradsmith/NAME/...", under an
# include root that holds nothing else, so a folder can include only the folders that it links.
function(gradsmith_library name)
  add_library(gradsmith_${name} STATIC ${ARGN})
  set(root "${CMAKE_CURRENT_BINARY_DIR}/include")
  file(MAKE_DIRECTORY "${root}/gradsmith")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${root}/gradsmith/${name}" SYMBOLIC)
  target_include_directories(gradsmith_${name} PUBLIC "$<BUILD_INTERFACE:${root}>")
  target_link_libraries(gradsmith_${name} PUBLIC "$<BUILD_INTERFACE:gradsmith_options>")
endfunction()

# Takes the headers of libraries and nothing else, so that neither the installed package nor the
# Python extension needs them later.
function(gradsmith_use_headers target)
  foreach(library IN LISTS ARGN)
    target_include_directories(${target} SYSTEM PRIVATE "$<TARGET_PROPERTY:${library},INTERFACE_INCLUDE_DIRECTORIES>")
  endforeach()
  target_compile_definitions(${target} PRIVATE FMT_HEADER_ONLY)
endfunction()

# Lets libFuzzer see this target's branches. Only the code under test gets it. Tracing comparisons
# would slow every loop, and the mutator has no use for it.
function(gradsmith_fuzz_coverage target)
  if(GRADSMITH_FUZZ)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp)
  endif()
endfunction()
