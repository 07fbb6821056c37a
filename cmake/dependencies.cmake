# Everything comes from the distribution. scripts/build names the Debian packages.
find_package(PkgConfig REQUIRED)
foreach(module jansson libarchive libcares libcrypto libcurl libh2o libmnl libnftnl libseccomp libssl libuv libxxhash
               libzstd sqlite3 yaml-0.1 zlib)
    pkg_check_modules(${module} REQUIRED IMPORTED_TARGET ${module})
endforeach()
find_library(WSLAY_LIBRARY wslay REQUIRED) # Debian's has no file for pkg-config.

# Debian 12 ships llhttp only as generated C sources. envd needs those anyway, to link statically.
find_path(LLHTTP_SOURCE_DIR llhttp.c PATHS /usr/share/llhttp REQUIRED)
find_path(LLHTTP_INCLUDE_DIR llhttp.h PATHS /usr/share/include/llhttp REQUIRED)
add_library(llhttp STATIC ${LLHTTP_SOURCE_DIR}/api.c ${LLHTTP_SOURCE_DIR}/http.c ${LLHTTP_SOURCE_DIR}/llhttp.c)
target_include_directories(llhttp SYSTEM PUBLIC ${LLHTTP_INCLUDE_DIR})
# Otherwise it takes bare line feeds, and other forms that two parsers may read differently.
target_compile_definitions(llhttp PUBLIC LLHTTP_STRICT_MODE=1)
