# ORT holds ONNX Runtime's include/ and lib/, from a release archive or from conda-forge.
ORT ?= /usr/local
CFLAGS ?= -std=c99 -O2 -Wall -Wextra

generate: generate.c
	$(CC) $(CFLAGS) -isystem "$(ORT)/include" -isystem "$(ORT)/include/onnxruntime/core/session" \
	  $< -o $@ -L"$(ORT)/lib" -Wl,-rpath,"$(ORT)/lib" -lonnxruntime -lm
