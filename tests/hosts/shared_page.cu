// The GPU writes one float. The host uses others, from 8 KiB before it, and with an argument then reads that one.
__global__ void set(float *value) { *value = 1; }

int main(int count, char **) {
    float *values;
    cudaMallocManaged(&values, 1 << 16);
    set<<<1, 1>>>(values + 2048);
    for (int i = 0; i < 2048; i += 64) static_cast<volatile float *>(values)[i] = i;
    float early = count > 1 ? values[2048] : 0; // FAULT
    cudaDeviceSynchronize();
    return early + values[2048] < 1;
}
