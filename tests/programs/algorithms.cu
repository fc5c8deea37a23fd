// Thrust and CUB beside the standard library.
#include <algorithm>
#include <cstdio>
#include <cub/device/device_histogram.cuh>
#include <numeric>
#include <random>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

struct IsOdd {
    __host__ __device__ bool operator()(int value) const { return value % 2; }
};

template <class T> void compare(const char *name, const thrust::device_vector<T> &found, const std::vector<T> &expected) {
    std::vector<T> copy(found.size());
    thrust::copy(found.begin(), found.end(), copy.begin());
    printf("%s %s\n", name, copy == expected ? "right" : "wrong");
}

int main() {
    std::vector<int> values(200003), odd, counts(100);
    std::mt19937 dice(1);
    for (int &value : values) value = dice() % 100000, ++counts[value / 1000];
    thrust::device_vector<int> on_device = values, result(values.size()), bins(100);

    printf("reduce %s\n", thrust::reduce(on_device.begin(), on_device.end(), 0ll) == std::accumulate(values.begin(), values.end(), 0ll) ? "right" : "wrong");

    std::vector<long long> sums(values.begin(), values.end());
    thrust::device_vector<long long> scanned = sums;
    thrust::inclusive_scan(scanned.begin(), scanned.end(), scanned.begin());
    std::partial_sum(sums.begin(), sums.end(), sums.begin());
    compare("scan", scanned, sums);

    result.erase(thrust::copy_if(on_device.begin(), on_device.end(), result.begin(), IsOdd()), result.end());
    std::copy_if(values.begin(), values.end(), std::back_inserter(odd), IsOdd());
    compare("select", result, odd);

    void *scratch = nullptr;
    size_t size = 0;
    for (int pass = 0; pass < 2; ++pass) {
        cub::DeviceHistogram::HistogramEven(scratch, size, on_device.data().get(), bins.data().get(), 101, 0, 100000, int(values.size()));
        cudaMalloc(&scratch, size);
    }
    compare("histogram", bins, counts);

    thrust::sort(on_device.begin(), on_device.end());
    std::sort(values.begin(), values.end());
    compare("sort", on_device, values);
}
