# shellcheck shell=sh
# The template "claude". ../derive.sh runs this.
echo "I: installing Claude Code..."
npm install --global @anthropic-ai/claude-code
claude --version
