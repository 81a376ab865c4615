#!/usr/bin/env bash
# Map every scan under a folder, whatever the files are called: map-folder.sh FOLDER MODEL RESULTS
#
# A scan is NAME_fluorescence.h5 and NAME_reflectance.h5, with the references that acquire puts beside them.
# A scan that fails is named and the rest go on; the exit status is then 1.
set -u -o pipefail
(($# == 3)) || { echo "usage: $0 FOLDER MODEL RESULTS" >&2; exit 2; }
# Absolute paths, so that no name that starts with a dash is taken for an option.
folder=$(realpath -e -- "$1") && model=$(realpath -e -- "$2") && results=$(realpath -m -- "$3") || exit 1

status=0 found=0
# A zero byte is the one character that no name can hold. hsqtool leaves the loop's standard input alone.
while IFS= read -r -d '' file; do
  scan=${file%_fluorescence.h5} here=${file%/*} found=1
  map=$results/${scan#"$folder"/}.h5
  mkdir -p "${map%/*}" &&
    hsqtool calibrate "$file" --dark "$here/fluorescence_dark.h5" --flat "$here/fluorescence_flat.h5" --bin 4 |
    hsqtool predict --model "$model" -o "$map" --reflectance <(
      hsqtool calibrate "${scan}_reflectance.h5" --dark "$here/reflectance_dark.h5" \
        --white "$here/reflectance_white.h5" --bin 4
    ) || { printf 'failed: %q\n' "$scan" >&2; status=1; }
done < <(find "$folder" -name '*_fluorescence.h5' -print0)
((found)) || { echo "no NAME_fluorescence.h5 under $1" >&2; exit 1; }
exit $status
