#!/bin/sh
# Launches the compiler for `make test-aarch64`. What computes results is built as it is shipped. Optimising
# the rest would double the time.
case "$*" in
*/src/cpu/* | */src/core/* | */support/reference/*) exec "$@" ;;
*) exec "$@" -O0 ;;
esac
