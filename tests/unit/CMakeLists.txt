pkg_check_modules(criterion REQUIRED IMPORTED_TARGET criterion)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(unit-tests ${sources})
use_project_options(unit-tests)
target_link_libraries(unit-tests PRIVATE server envd PkgConfig::criterion)
# Criterion finds the tests through sections that no code refers to.
target_link_options(unit-tests PRIVATE -Wl,--no-gc-sections)
