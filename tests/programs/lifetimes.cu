// Uses CUDA where a process is least stable: in a forked child, on an exiting thread, and in an exit handler.
#include <cstdio>
#include <cstdlib>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

__global__ void say(int number) { printf("%d\n", number); }

static void launch(int number) {
    say<<<1, 1>>>(number);
    cudaDeviceSynchronize();
    fflush(stdout);
}

struct LaunchAtThreadExit {
    ~LaunchAtThreadExit() { launch(3); }
};

int main() {
    launch(1);
    if (fork() == 0) _exit(cudaDeviceSynchronize() != cudaErrorInitializationError);
    wait(nullptr);
    std::thread([] {
        thread_local LaunchAtThreadExit guard;
        launch(2);
    }).join();
    atexit([] { launch(4); });
}
