__device__ int counter;
static __device__ int secret = 20;
template <class T> __device__ __noinline__ T triple(T x) { return 3 * x; }

__device__ int bump(int by) {
    __shared__ int old;
    old = atomicAdd(&counter, by + triple(secret++));
    return old; // @old
}
