cmake_minimum_required(VERSION 3.25)
project(training LANGUAGES CXX)

find_package(gradsmith_impl REQUIRED)
add_executable(train main.cpp)
target_link_libraries(train PRIVATE gradsmith::impl)
