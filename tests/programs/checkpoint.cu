// Makes one bad store, writes a file and waits. With an argument, it handles signals: it takes its time, and then saves
// how many came.
#include <csignal>
#include <cstdio>
#include <unistd.h>

__global__ void store(int *data, int index) { data[index] = 1; }

volatile sig_atomic_t signals;

void save(const char *name, int number) {
    FILE *file = fopen(name, "w");
    fprintf(file, "%d", number);
    fclose(file);
}

int main(int count, char **) {
    const int handled[] = {SIGTERM, SIGHUP, SIGINT, SIGUSR1, SIGUSR2};
    for (int number : handled)
        if (count > 1) signal(number, [](int) { signals = signals + 1; });
    int *data;
    cudaMalloc(&data, 4 * sizeof(int));
    store<<<1, 1>>>(data, 4);
    cudaDeviceSynchronize();
    save("early", 0);
    puts("waiting");
    fflush(stdout);
    while (!signals) usleep(10000);
    for (int step = 0; step < 30; step++) usleep(10000);
    save("checkpoint", signals);
}
