CUDACXX ?= nvcc
FLAGS ?= -g -G

build/app: main.cu
	mkdir -p build
	"$(CUDACXX)" $(FLAGS) $^ -o $@
