#!/bin/sh
# The tests' C++ compiler: c++, through ccache if that is installed. TEST_OPTIMISATION overrides the caller's -O flag.
# shellcheck disable=SC2046,SC2086
exec $(command -v ccache) ${TEST_CXX:-c++} "$@" ${TEST_OPTIMISATION:-}
