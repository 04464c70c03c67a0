cmake_minimum_required(VERSION 3.25)
project(my_layers CXX)
enable_testing()

# Or, in place of find_package:
#   include(FetchContent)
#   FetchContent_Declare(gradsmith GIT_REPOSITORY <the repository's URL>)
#   FetchContent_MakeAvailable(gradsmith)
find_package(gradsmith REQUIRED)

gradsmith_add_checks(checks SOURCES checks.cpp)
