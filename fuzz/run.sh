#!/usr/bin/env bash
# Builds the fuzzers with ASan and UBSan, and runs each with a fixed seed. usage: run.sh [SECONDS [TARGET...]]
# Needs clang with its sanitizer runtime, and protobuf's C++ library and compiler.
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=${1:-600}
targets=("${@:2}")
[ ${#targets[@]} -gt 0 ] || targets=(framing decoding expressions)
python=${PYTHON:-python3}
out=build/fuzz
flags="-std=c++17 -O1 -g -DNDEBUG -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all"

for target in "${targets[@]}"; do
  mkdir -p "$out/$target-corpus"
  case $target in
    framing)
      clang++ $flags fuzz/framing.cc tfrebuild/native/{frames,crc32c,content}.cc -o $out/framing
      command=("$out/framing") ;;
    decoding)
      protoc --cpp_out=$out --proto_path=fuzz example.proto
      # Not instrumented, to match the system's protobuf library.
      clang++ -std=c++17 -O1 -DNDEBUG -c $out/example.pb.cc -o $out/example.pb.o
      clang++ $flags -I$out fuzz/decoding.cc tfrebuild/native/{frames,crc32c,content,example,profile,scanner,hash,encode}.cc \
        $out/example.pb.o -lprotobuf -o $out/decoding
      "$python" fuzz/seeds.py $out/decoding-corpus
      command=("$out/decoding") ;;
    expressions)
      command=("$python" fuzz/expressions.py) ;;
  esac
  if "${command[@]}" -seed=1 -max_len=1024 -max_total_time="$seconds" -artifact_prefix=$out/ "$out/$target-corpus" >"$out/$target.log" 2>&1; then
    echo "$target: $(tail -n 1 "$out/$target.log")"
  else
    grep -v "^#[0-9]" "$out/$target.log" | tail -n 60
    exit 1
  fi
done
