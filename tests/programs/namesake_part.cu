static __global__ void fill(float *data) {
    data[threadIdx.x * 32] = 1; // @sparse
}

void fill_sparsely(float *data) { fill<<<1, 32>>>(data); }
