// Has a cluster, a barrier, a managed variable and launches from a kernel. Needs -rdc=true and -arch=sm_90.
__managed__ int total = 7;

__global__ void leaf() { total++; } // @leaf

__global__ void branch() {
    leaf<<<3, 1>>>();
    total += 10; // @branch
}

__global__ void __cluster_dims__(2, 1, 1) wait_for_first() {
    if (threadIdx.x == 63)
        atomicAdd(&total, 0); // @last
    __syncthreads(); // @barrier
}

int main() {
    wait_for_first<<<4, 64>>>();
    branch<<<1, 1>>>();
    return cudaDeviceSynchronize();
}
