/* The scripts for shells. They know no command: each hands the words so far to "alcove complete" (complete.c). */
#include "server/cli/commands.h"

/* Bash breaks words at '=' and ':', so the line is split anew, and only what follows those is replaced. */
static const char bash[] =
    "_alcove() {\n"
    "    local line=${COMP_LINE:0:COMP_POINT} words reply word\n"
    "    read -ra words <<<\"$line\"\n"
    "    [[ $line != *[[:space:]] ]] || words+=('')\n"
    "    mapfile -t reply < <(\"${words[0]/#\\~/$HOME}\" complete -- \"${words[@]:1}\" 2>/dev/null)\n"
    "    local kept=${words[-1]%\"$2\"}\n"
    "    COMPREPLY=()\n"
    "    case ${reply[0]-} in\n"
    "    files) compopt -o default ;;\n"
    "    directories) compopt -o dirnames ;;\n"
    "    esac\n"
    "    for word in \"${reply[@]:1}\"; do\n"
    "        word=${word%%$'\\t'*}\n"
    "        COMPREPLY+=(\"${word#\"$kept\"}\")\n"
    "        [[ $word != *= ]] || compopt -o nospace\n"
    "    done\n"
    "}\n"
    "complete -F _alcove alcove\n";

static const char zsh[] =
    "#compdef alcove\n"
    "_alcove() {\n"
    "    local -a lines whole open\n"
    "    lines=(\"${(@f)$(${~words[1]} complete -- \"${(@Q)words[2,CURRENT-1]}\" \"$PREFIX\" 2>/dev/null)}\")\n"
    "    case $lines[1] in\n"
    "    files) compset -P '--*='; _files ;;\n"
    "    directories) compset -P '--*='; _files -/ ;;\n"
    "    *)\n"
    "        shift lines\n"
    "        lines=(\"${(@)lines//:/\\\\:}\")\n"
    "        open=(${(M)lines:#*=})\n"
    "        whole=(${${lines:#*=}/$'\\t'/:})\n"
    "        _describe alcove whole -- open -S ''\n"
    "        ;;\n"
    "    esac\n"
    "}\n"
    "if [[ $funcstack[1] == _alcove ]]; then _alcove \"$@\"; else compdef _alcove alcove; fi\n";

static const char fish[] = "function __alcove_complete\n"
                           "    set -l words (commandline -opc)\n"
                           "    set -l word (commandline -ct)\n"
                           "    set -l lines ($words[1] complete -- $words[2..] \"$word\" 2>/dev/null)\n"
                           "    switch \"$lines[1]\"\n"
                           "        case files\n"
                           "            __fish_complete_path \"$word\"\n"
                           "        case directories\n"
                           "            __fish_complete_directories \"$word\"\n"
                           "        case '*'\n"
                           "            string join \\n -- $lines[2..]\n"
                           "    end\n"
                           "end\n"
                           "complete -c alcove -f -a '(__alcove_complete)'\n";

static int print_script(struct cli *cli, struct error *err)
{
    static const char *const scripts[][2] = {{"bash", bash}, {"zsh", zsh}, {"fish", fish}};
    for (size_t i = 0; i < ARRAY_SIZE(scripts); i++) {
        if (streq(cli->operands[0], scripts[i][0])) {
            fputs(scripts[i][1], stdout);
            return 0;
        }
    }
    return cli_misuse(cli, err, "there is completion for bash, zsh and fish, but not for '%.64s'", cli->operands[0]);
}

const struct command completion_command = {
    .name = "completion",
    .summary = "Print a script that lets a shell complete these commands",
    .run = print_script,
    .flags = COMMAND_APART,
    .operands = "bash|zsh|fish",
    .details =
        "Where the server can be asked without sudo, it also completes sandboxes, snapshots, templates, tenants, "
        "keys and secrets.\n"
        "  source <(alcove completion bash)",
};
