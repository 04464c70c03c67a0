find_package(pybind11 CONFIG QUIET HINTS "${Python_SITELIB}/pybind11/share/cmake")
find_library(LibTorch_PYTHON_LIBRARY torch_python HINTS "${LibTorch_PYTHON_PACKAGE}/lib" NO_DEFAULT_PATH)
if(NOT pybind11_FOUND OR NOT LibTorch_PYTHON_LIBRARY)
  if(SKBUILD)
    message(FATAL_ERROR "The Python package needs pybind11 and an installed torch.")
  endif()
  message(STATUS "Leaving out the Python package, which needs pybind11 and Python's torch")
  return()
endif()

Python_add_library(gradsmith_python MODULE WITH_SOABI core.cpp)
target_link_libraries(gradsmith_python
  PRIVATE gradsmith_cli gradsmith_subjects gradsmith_user pybind11::headers "${LibTorch_PYTHON_LIBRARY}")
# Torch has other versions of the same small libraries inside it.
target_link_options(gradsmith_python PRIVATE "LINKER:--exclude-libs,ALL")
set(package "${PROJECT_BINARY_DIR}/site/gradsmith")
set_target_properties(gradsmith_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "${package}" CXX_VISIBILITY_PRESET hidden)
configure_file(_build.py.in "${package}/_build.py" @ONLY)

if(SKBUILD)
  # With no path to LibTorch: `import torch` has loaded it by then.
  install(TARGETS gradsmith_python LIBRARY DESTINATION gradsmith COMPONENT python)
  install(FILES "${package}/_build.py" DESTINATION gradsmith COMPONENT python)
  return()
endif()

# The build's `site` folder is the package as if installed, with links to the sources.
# A new source needs a new configure: checking for one would make every build speak up.
file(GLOB sources gradsmith/*.py gradsmith/*.pyi gradsmith/py.typed)
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK "${source}" "${package}/${name}" SYMBOLIC)
endforeach()
file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/pytest_gradsmith" "${package}/../pytest_gradsmith" SYMBOLIC)
set(metadata "${package}-${PROJECT_VERSION}.dist-info")
file(WRITE "${metadata}/METADATA" "Metadata-Version: 2.1\nName: gradsmith\nVersion: ${PROJECT_VERSION}\n")
file(WRITE "${metadata}/entry_points.txt" "[pytest11]\ngradsmith = pytest_gradsmith\n")
file(CONFIGURE OUTPUT "${package}/../bin/gradsmith" CONTENT "#!/bin/sh\nexec python3 -P -m gradsmith \"$@\"\n")
file(CHMOD "${package}/../bin/gradsmith" PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ
  GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
