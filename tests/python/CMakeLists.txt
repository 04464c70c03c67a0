foreach(name buffers cluster command compile corpus deep known_issues memory_table mutation no_false_alarm pages peer planted process real_bugs source usage workflow)
  add_test(NAME python.${name}
    COMMAND Python::Interpreter -m pytest -q -p no:cacheprovider "tests/python/test_${name}.py"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(python.${name} PROPERTIES ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/site" COST 100)
endforeach()
