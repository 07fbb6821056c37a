# Everything comes from the distribution. scripts/lib.sh names the Debian packages.
find_package(PkgConfig REQUIRED)
foreach(module jansson libarchive libcares libcrypto libcurl libh2o libmnl libnftnl libpq libseccomp libssl libuv
               libxxhash libzstd sqlite3 yaml-0.1 zlib)
    pkg_check_modules(${module} REQUIRED IMPORTED_TARGET ${module})
endforeach()
find_library(WSLAY_LIBRARY wslay REQUIRED) # Debian's has no file for pkg-config.

# Debian 12 ships llhttp only as generated C sources. envd needs those anyway, to link statically.
find_path(LLHTTP_SOURCE_DIR llhttp.c PATHS /usr/share/llhttp REQUIRED)
find_path(LLHTTP_INCLUDE_DIR llhttp.h PATHS /usr/share/include/llhttp REQUIRED)
function(add_llhttp name)
    add_library(${name} STATIC ${LLHTTP_SOURCE_DIR}/api.c ${LLHTTP_SOURCE_DIR}/http.c ${LLHTTP_SOURCE_DIR}/llhttp.c)
    target_include_directories(${name} SYSTEM PUBLIC ${LLHTTP_INCLUDE_DIR})
    # Otherwise it takes bare line feeds, and other forms that two parsers may read differently.
    target_compile_definitions(${name} PUBLIC LLHTTP_STRICT_MODE=1)
    target_compile_options(${name} PRIVATE ${ARGN})
endfunction()

add_llhttp(llhttp -D_FORTIFY_SOURCE=2)
set(LLHTTP_FOR_PARTS llhttp)
if(ALCOVE_FUZZ)
    add_llhttp(llhttp-fuzzed -fsanitize=address,fuzzer-no-link) # Its branches lead the fuzzer to ours.
    set(LLHTTP_FOR_PARTS llhttp-fuzzed)
endif()
