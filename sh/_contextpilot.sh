# Sourced by the launchers. `contextpilot` runs in the active environment if that has it, and else in .venv.
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
if ! command -v contextpilot >/dev/null; then
    if [[ ! -x $root/.venv/bin/contextpilot ]]; then
        echo "contextpilot is not installed: activate the agent_rl environment, or run sh/install.sh." >&2
        exit 2
    fi
    PATH=$root/.venv/bin:$PATH
fi
