# Sets SANITIZERS to what follows -fsanitize= for the parts, or to nothing for a release.
if((ALCOVE_UNIT_TESTS AND NOT CMAKE_CROSSCOMPILING) OR ALCOVE_FUZZ)
    set(ALCOVE_SANITIZE address)
endif()

if(ALCOVE_SANITIZE STREQUAL address)
    set(SANITIZERS address,undefined)
elseif(ALCOVE_SANITIZE STREQUAL thread)
    set(SANITIZERS thread)
elseif(ALCOVE_SANITIZE)
    message(FATAL_ERROR "ALCOVE_SANITIZE must be address or thread, not '${ALCOVE_SANITIZE}'")
else()
    set(SANITIZERS "")
endif()

if(SANITIZERS OR ALCOVE_UNIT_TESTS)
    set(CMAKE_C_FLAGS_OPTIMISED "-O1 -g1") # Enough for their reports, and compiled much sooner.
endif()
if(ALCOVE_FUZZ)
    string(APPEND SANITIZERS ,fuzzer-no-link)
endif()

# Has a program write the sanitizers' reports into reports/. As shared libraries, gcc's two would not share the file.
function(collect_reports program)
    if(SANITIZERS AND NOT ALCOVE_FUZZ)
        file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/reports)
        target_sources(${program} PRIVATE tests/sanitized.c)
        target_compile_definitions(${program} PRIVATE REPORTS_PATH="${PROJECT_BINARY_DIR}/reports/of")
        target_link_options(${program} PRIVATE "$<$<C_COMPILER_ID:GNU>:-static-libasan;-static-libubsan>")
    endif()
endfunction()
