#!/bin/sh
# Prints the man page of the fp8c that it is given, from that program's own help.
set -eu
fp8c=$1

# Each line of help has a term, two or more spaces, and its meaning.
as_list() { sed -E 's/\\/\\e/g; s/-/\\-/g; s/^ *(([^ ]| [^ ])*)  +(.*)/.TP\n.B \1\n\\\&\3/'; }
options_of() { "$fp8c" "$1" --help | grep '^  -' | as_list; }

cat <<END
.TH FP8C 1 "" "$("$fp8c" --version)"
.SH NAME
fp8c \\- a compiler for FP8 neural-network layers
.SH DESCRIPTION
fp8c compiles a small graph into a shared library for NVIDIA GPUs.
It fuses amaxes, casts and transposes with the operations around them,
derives the backward pass, and generates the GEMMs or hands them to cuBLASLt.
.SH COMMANDS
$("$fp8c" --help | grep '^fp8c ' | as_list)
.SH OPTIONS
END
for command in compile $("$fp8c" --help | sed -nE 's/^fp8c ([a-z-]+) .*/\1/p'); do
  printf '.SS %s\n%s\n' "$command" "$(options_of "$command")"
done
cat <<END
.SH PASSES
$("$fp8c" --list-passes | as_list)
.SH EXIT STATUS
0 for success, 1 for a bad model, data or environment, and 2 for bad usage.
.SH SEE ALSO
The manual, in share/doc/fp8c under the same prefix. Its page command.md lists the environment variables.
END
