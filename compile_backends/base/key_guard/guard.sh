#!/bin/sh
# Runs a server's command, unless the server would listen beyond loopback without an API key.
#
#   guard.sh --address=ADDRESS [--key-variable=NAME] [--watch-port=PORT] [--vllm] -- COMMAND...
#
# Our own variables start with an underscore, so that they overwrite none of the server's.
set -e

_exposed= _key= _key_variable= _watched_port= _is_vllm=

note_address() {
    case $1 in
        localhost | ::1 | '[::1]') ;;
        127.*[!0-9.]*) _exposed=$1 ;;
        127.*) ;;
        *) _exposed=${1:-every address} ;;
    esac
}

# Servers take abbreviations of their options, and prefer --api-key to their variable even if it is empty.
note_option() {
    case $1 in
        --ho | --hos | --host | --hostname) note_address "$2" ;;
        --api[-_]k | --api[-_]ke | --api[-_]key) _key=$2 ;;
        --port) _watched_port=${_watched_port:+$2} ;;
    esac
}

read_command() {
    while [ $# -gt 0 ]; do
        case $1 in
            --*=*) note_option "${1%%=*}" "${1#*=}" ;;
            --*) note_option "$1" "${2-}" ;;
        esac
        case " $1 " in
            *[\ =]0.0.0.0[\ :]*) _exposed=0.0.0.0 ;;
        esac
        shift
    done
}

has_key() {
    case $_key in
        *[![:space:]]*) true ;;
        *) false ;;
    esac
}

refuse() {
    _how="Pass the server --api-key KEY"
    [ -z "$_key_variable" ] || _how="Set $_key_variable to the key that clients must send"
    printf '%s\n' "$1 without an API key. $_how." >&2
    echo "If something else keeps strangers out, such as a proxy, set TUNER_ALLOW_NO_KEY=1." >&2
}

# Prints the addresses that listen on the watched port, in the kernel's hexadecimal. Fails once the server has ended.
listeners() {
    _sockets=$(cat "/proc/$$/net/tcp" "/proc/$$/net/tcp6" 2>/dev/null) || [ -n "$_sockets" ] || return 1
    echo "$_sockets" | sed -n "s/^ *[0-9]*: \([0-9A-F]*\):$(printf %04X "$_watched_port") [0-9A-F:]* 0A .*/\1/p"
}

# Stops the server if it turns out to listen beyond loopback.
watch_port() {
    while _found=$(listeners) && [ -z "$_found" ]; do sleep 0.1; done
    # These are 127.x.x.x, the same as an IPv6 address, and ::1.
    if [ -n "$_found" ] && echo "$_found" | grep -qvE '^(0{16}FFFF0000)?.{6}7F$|^0{24}01000000$'; then
        refuse "Stopping the server, which listens beyond loopback on port $_watched_port"
        kill $$
    fi
}

while [ "$1" != -- ]; do
    case $1 in
        --address=*) note_address "${1#*=}" ;;
        --key-variable=*) _key_variable=${1#*=} ;;
        --watch-port=*) _watched_port=${1#*=} ;;
        --vllm) _is_vllm=1 ;;
    esac
    shift
done
shift
[ -z "$_key_variable" ] || _key=$(printenv "$_key_variable") || true
read_command "$@"

if has_key; then
    if [ -n "$_is_vllm" ]; then
        PYTHONPATH=$(cd "$(dirname "$0")" && pwd)${PYTHONPATH:+:$PYTHONPATH}
        export PYTHONPATH
        set -- "$@" --middleware vllm_routes.RequireKey
    fi
elif [ "${TUNER_ALLOW_NO_KEY-}" != 1 ]; then
    if [ -n "$_exposed" ]; then
        refuse "Refusing to listen on $_exposed"
        exit 1
    fi
    # A port that is taken already is not this server's.
    if [ -n "$_watched_port" ] && [ -z "$(listeners)" ]; then
        (watch_port >/dev/null &)
    fi
fi
exec "$@"
