# shellcheck shell=sh
# The template "codex". ../derive.sh runs this.
echo "I: installing the Codex CLI..."
npm install --global --ignore-scripts @openai/codex
codex --version
