# shellcheck shell=sh
# The template "codex". ../derive.sh runs this.
echo "I: installing the Codex CLI..."
unprivileged npm install --global --ignore-scripts @openai/codex
unprivileged codex --version
