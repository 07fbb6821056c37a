# The source root is on no include path. Each part has a "view" instead: a directory with a link to that part alone.
# So #include "engine/engine.h" compiles only in a target that was given the engine.
set(VIEWS ${PROJECT_BINARY_DIR}/views)

function(add_to_view part path)
    get_filename_component(directory ${VIEWS}/${part}/${path} DIRECTORY)
    file(MAKE_DIRECTORY ${directory})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${path} ${VIEWS}/${part}/${path} SYMBOLIC)
endfunction()

function(use_project_options target)
    target_compile_options(${target} PRIVATE ${WARNINGS})
    target_link_options(${target} PRIVATE -pie)
    if(SANITIZERS)
        target_compile_options(${target} PRIVATE -fsanitize=${SANITIZERS} -fno-sanitize-recover=all)
        target_link_options(${target} PRIVATE -fsanitize=${SANITIZERS})
    else()
        target_compile_definitions(${target} PRIVATE _FORTIFY_SOURCE=2)
    endif()
endfunction()

# add_part(<directory> USES <targets>... [SEES <single headers of other parts>...])
function(add_part name)
    cmake_parse_arguments(PART "" "" "USES;SEES" ${ARGN})
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.c)
    list(FILTER sources EXCLUDE REGEX "/main\\.c$")
    add_library(${name} STATIC EXCLUDE_FROM_ALL ${sources})
    use_project_options(${name})
    foreach(path ${name} ${PART_SEES})
        add_to_view(${name} ${path})
    endforeach()
    target_include_directories(${name} PUBLIC ${VIEWS}/${name})
    target_link_libraries(${name} PUBLIC ${PART_USES})
endfunction()

# Tells a source where the file is that it embeds, and rebuilds it when that changes.
function(embed source macro path)
    set_source_files_properties(${source} PROPERTIES COMPILE_DEFINITIONS ${macro}="${path}" OBJECT_DEPENDS ${path})
endfunction()

# Gives a source RECIPES_PATH: a directory with templates/derive.sh, and NAME.tar for each templates/NAME. An archive
# depends only on what its files hold, since its digest decides whether a host builds the template anew.
function(embed_recipes source)
    set(directory ${PROJECT_BINARY_DIR}/recipes)
    configure_file(templates/derive.sh ${directory}/derive.sh COPYONLY)
    set(embedded ${directory}/derive.sh)
    foreach(name ${ARGN})
        set(recipe ${PROJECT_SOURCE_DIR}/templates/${name})
        file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${recipe} ${recipe}/*)
        list(FILTER files EXCLUDE REGEX "__pycache__")
        list(TRANSFORM files PREPEND ${recipe}/ OUTPUT_VARIABLE paths)
        add_custom_command(OUTPUT ${directory}/${name}.tar DEPENDS ${paths} WORKING_DIRECTORY ${recipe} VERBATIM
                           COMMAND tar --create --file ${directory}/${name}.tar --format=ustar --mtime=@0 --owner=0
                                   --group=0 --numeric-owner --mode=644 ${files})
        list(APPEND embedded ${directory}/${name}.tar)
    endforeach()
    set_source_files_properties(${source} PROPERTIES COMPILE_DEFINITIONS RECIPES_PATH="${directory}"
                                OBJECT_DEPENDS "${embedded}")
endfunction()
