# Sourced by scripts of several stages. `stage COMMAND...` runs a command, and passes a stop signal on to it.
stage() {
    # In the background, since bash passes no signal on to a command that it waits for in the foreground.
    "$@" &
    trap "kill $! 2>/dev/null && wait $! || true; exit 130" INT
    trap "kill $! 2>/dev/null && wait $! || true; exit 143" TERM
    trap "kill $! 2>/dev/null && wait $! || true; exit 129" HUP
    wait $!
}
