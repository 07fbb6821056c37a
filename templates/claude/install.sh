# shellcheck shell=sh
# The template "claude". ../derive.sh runs this.
echo "I: installing Claude Code..."
unprivileged npm install --global @anthropic-ai/claude-code
unprivileged claude --version
