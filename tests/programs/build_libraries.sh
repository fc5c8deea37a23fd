#!/bin/sh
# Builds a program against the libraries that NVIDIA's wheels put in python3's environment. Usage: SOURCE OUTPUT
set -eu
wheels=$(python3 -c 'import nvidia; print(list(nvidia.__path__)[0])')/cu13
libraries=
for name in cublas.so.13 cublasLt.so.13 cufft.so.12 curand.so.10 cusparse.so.12 nvrtc.so.13; do
    libraries=$libraries$wheels/lib/lib$name,
done
toolkit=$(dirname "$(dirname "$(command -v "${CUDACXX:-nvcc}")")")
"$toolkit/bin/nvcc" -g -w -I"$toolkit/include" -I"$wheels/include" "$1" -o "$2" -Xlinker "$libraries-rpath,$wheels/lib"
