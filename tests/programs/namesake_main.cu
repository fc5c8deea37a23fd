// namesake_part.cu has another kernel of this name. With an argument, that one is launched first.
static __global__ void fill(float *data) {
    data[threadIdx.x] = 1; // @dense
}

void fill_sparsely(float *data);

int main(int argc, char **) {
    float *data;
    cudaMalloc(&data, 32 * 32 * sizeof(float));
    if (argc == 1) fill<<<1, 32>>>(data);
    fill_sparsely(data);
    fill_sparsely(data);
    if (argc > 1) fill<<<1, 32>>>(data);
    return cudaDeviceSynchronize();
}
