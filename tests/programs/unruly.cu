// unruly MODE: a program that fails, signals, forks, or loses its link to the GPU.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <sys/wait.h>
#include <unistd.h>

__global__ void store(int *p, int index) { p[index] = 7; } // @store
__global__ void spin(volatile int *p) {
    for (int i = 0;; i++) *p = i;
}

int *buffer;
volatile sig_atomic_t signals;

// An index of 1 is out of bounds.
int work(int index) {
    int result = 0;
    if (!buffer) cudaMalloc(&buffer, sizeof(int));
    cudaMemset(buffer, 0, sizeof(int));
    store<<<1, 1>>>(buffer, index);
    cudaMemcpy(&result, buffer, sizeof(int), cudaMemcpyDeviceToHost);
    return result;
}

void say_ready() {
    printf("pid %d\n", getpid());
    fflush(stdout);
}

int main(int, char **argv) {
    std::string mode = argv[1];
    if (mode == "orphan" && fork() == 0) {
        usleep(300000);
        return work(1);
    }
    int result = work(mode == "bug" || mode == "bug-sleep" || mode == "bug-deaf");
    if (mode == "print") printf("%d\n", result);
    if (mode == "fail") return 7;
    if (mode == "unsupported") {
        cudaExternalMemory_t handle = nullptr;
        if (cudaDestroyExternalMemory(handle)) puts("doing without");
    }
    if (mode == "close") {
        for (int descriptor = 3; descriptor < 256; descriptor++) close(descriptor);
        work(0);
    }
    if (mode == "pinned") cudaMallocHost(&buffer, sizeof(int));
    if (mode == "abandon") spin<<<1, 1>>>(buffer);
    if (mode == "bug-deaf") signal(SIGTERM, SIG_IGN);
    if (mode == "bug-sleep" || mode == "bug-deaf") {
        say_ready();
        sleep(100);
    }
    if (mode == "handle") {
        for (int number : {SIGINT, SIGTERM, SIGHUP, SIGUSR1}) signal(number, [](int) { signals = signals + 1; });
        say_ready();
        while (!signals) usleep(1000);
        // A second copy of the signal would come in this time.
        for (int i = 0; i < 30; i++) usleep(10000);
        printf("saved %d after %d signal\n", work(0), signals);
    }
}
