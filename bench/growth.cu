// growth MODE N: does one thing N times, for bench/growth.py.
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

__global__ void touch(int *data) { data[threadIdx.x] += 1; }
__global__ void race(int *data) { data[0] = blockIdx.x + threadIdx.x; }
__global__ void print(int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) printf("line %d\n", index);
}
__global__ void use_heap(int rounds) {
    for (int round = 0; round < rounds; round++) {
        int *block = (int *)malloc(16);
        *block = round;
        free(block);
    }
}

static int *cleared(size_t bytes = 128) {
    int *data;
    cudaMalloc(&data, bytes);
    cudaMemset(data, 0, bytes);
    return data;
}

static cudaStream_t new_stream() {
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    return stream;
}

static cudaEvent_t new_event() {
    cudaEvent_t event;
    cudaEventCreate(&event);
    return event;
}

int main(int, char **arguments) {
    int count = atoi(arguments[2]);
    int *data = cleared();
    auto repeat = [&](std::function<void()> step) {
        for (int done = 0; done < count; done++) step();
    };
    std::vector<int *> kept;
    std::vector<cudaStream_t> streams;
    std::vector<cudaEvent_t> events;
    std::map<std::string, std::function<void()>> modes;

    modes["launches"] = [&] { repeat([&] { touch<<<1, 32>>>(data); }); };
    modes["copies"] = [&] {
        int first;
        repeat([&] {
            touch<<<1, 32>>>(data);
            cudaMemcpy(&first, data, sizeof first, cudaMemcpyDeviceToHost);
        });
    };
    modes["allocations"] = [&] {
        repeat([&] { kept.push_back(cleared()); });
        for (int *own : kept) cudaFree(own);
    };
    modes["managed"] = [&] {
        repeat([&] {
            cudaMallocManaged(&kept.emplace_back(), 128);
            *kept.back() = 0;
        });
        for (int index = 0; index < count; index += 10) touch<<<1, 32>>>(kept[index]);
        for (int *own : kept) cudaFree(own);
    };
    modes["churn"] = [&] {
        repeat([] {
            int *own = cleared(65536);
            touch<<<1, 32>>>(own);
            cudaFree(own);
        });
    };
    modes["async-churn"] = [&] {
        repeat([] {
            int *own;
            cudaMallocAsync(&own, 128, 0);
            cudaMemsetAsync(own, 0, 128);
            touch<<<1, 32>>>(own);
            cudaFreeAsync(own, 0);
        });
    };
    modes["kernel-malloc"] = [&] { use_heap<<<1, 32>>>(count / 32); };
    // Each stream waits for the one before, and none is waited for until the end.
    modes["streams"] = [&] {
        cudaEvent_t event = new_event();
        cudaEventRecord(event);
        repeat([&] {
            streams.push_back(new_stream());
            cudaStreamWaitEvent(streams.back(), event);
            touch<<<1, 32, 0, streams.back()>>>(data);
            cudaEventRecord(event, streams.back());
        });
        for (cudaStream_t stream : streams) cudaStreamSynchronize(stream);
    };
    modes["stream-churn"] = [&] {
        repeat([&] {
            cudaStream_t stream = new_stream();
            touch<<<1, 32, 0, stream>>>(data);
            cudaStreamSynchronize(stream);
            cudaStreamDestroy(stream);
        });
    };
    modes["events"] = [&] {
        repeat([&] {
            touch<<<1, 32>>>(data);
            cudaEventRecord(events.emplace_back(new_event()));
        });
        for (cudaEvent_t event : events) cudaEventSynchronize(event);
    };
    modes["threads"] = [&] {
        std::vector<std::thread> threads;
        repeat([&] {
            threads.emplace_back([stream = new_stream(), own = cleared()] {
                for (int round = 0; round < 100; round++) {
                    touch<<<1, 32, 0, stream>>>(own);
                    cudaStreamSynchronize(stream);
                }
            });
        });
        for (auto &thread : threads) thread.join();
    };
    modes["graph"] = [&] {
        cudaStream_t stream = new_stream();
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        repeat([&] { touch<<<1, 32, 0, stream>>>(data); });
        cudaStreamEndCapture(stream, &graph);
        cudaGraphInstantiate(&executable, graph, 0);
        cudaGraphLaunch(executable, stream);
    };
    modes["printf"] = [&] { print<<<(count + 255) / 256, 256>>>(count); };
    modes["races"] = [&] { repeat([&] { race<<<2, 32>>>(data); }); };
    modes["leaks"] = [&] { repeat([] { cleared(); }); };

    modes.at(arguments[1])();
    if (cudaDeviceSynchronize() != cudaSuccess || cudaFree(data) != cudaSuccess) return 1;
    puts("done");
}
