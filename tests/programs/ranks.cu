// ranks [fork, helper, crash, killed or spin]. Each rank scales its own numbers. With -DWITH_MPI they are added up over the ranks.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <sys/wait.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

__global__ void scale(int *data, int factor) {
    int i = threadIdx.x;
    int half = factor / 2;
    data[i] = i * factor; // @store
    data[i] += half;      // @add
}

__global__ void spin(int *data) {
    for (long long i = 0; i < 1ll << 31; i++) atomicAdd(data, 1);
}

int work(int rank, const std::string &mode) {
    int *data, last = 0;
    cudaMalloc(&data, 32 * sizeof(int)); // @allocate
    if (mode == "crash" && rank == 1) *(volatile int *)nullptr = 1; // @crash
    if (mode == "killed" && rank == 1) raise(SIGKILL);
    if (mode == "spin" && rank == 0) spin<<<1, 1>>>(data);
    scale<<<1, 32>>>(data, rank + 2); // @launch
    cudaMemcpy(&last, data + 31, sizeof last, cudaMemcpyDeviceToHost); // @copy
    return last; // @return
}

int main(int argc, char **argv) {
    std::string mode = argc > 1 ? argv[1] : "";
    const char *given = getenv("RANK") ? getenv("RANK") : getenv("SLURM_PROCID");
    int rank = given ? atoi(given) : 0;
    if (mode == "fork") rank = fork() == 0;
#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
    int total = work(rank, mode); // @work
#ifdef WITH_MPI
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); // @reduce
    MPI_Finalize(); // @finalize
#endif
    if (mode == "helper" && fork() == 0) exit(0);
    if ((mode == "fork" && rank == 0) || mode == "helper") wait(nullptr);
    printf("rank %d has %d\n", rank, total);
}
