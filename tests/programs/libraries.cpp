// Calls NVIDIA's libraries, and prints each call's status and a checksum of all that it may have written. The inputs are
// small powers of two, so most results are exact. Build it with -lcublas -lcublasLt -lcufft -lcurand -lcusparse.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <cufft.h>
#include <curand.h>
#include <cusparse.h>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <string>
#include <type_traits>
#include <vector>

const int COUNT = 512;
cublasHandle_t blas;
cudaStream_t stream;
void *arrays[3];

template <class T> T number(double real, double imaginary = 0) {
    if constexpr (std::is_same_v<T, cuComplex>) return {float(real), float(imaginary)};
    else if constexpr (std::is_same_v<T, cuDoubleComplex>) return {real, imaginary};
    else return T(float(real));
}
template <class T> double weight(T value) {
    if constexpr (std::is_same_v<T, cuComplex> || std::is_same_v<T, cuDoubleComplex>) return value.x + 3.0 * value.y;
    else return double(value);
}

template <class T> void fill(int index) {
    std::vector<T> values;
    for (unsigned state = index + 1; values.size() < COUNT;) {
        state = state * 1103515245 + 12345;
        double real = (state >> 16 & 1 ? 1 : -1) * (1.0 + (state >> 18 & 1));
        values.push_back(number<T>(real, real * (int(state >> 20) % 3 - 1)));
    }
    cudaMemcpyAsync(arrays[index], values.data(), COUNT * sizeof(T), cudaMemcpyHostToDevice, stream);
}

template <class T> double checksum(int index) {
    std::vector<T> values(COUNT);
    cudaMemcpyAsync(values.data(), arrays[index], COUNT * sizeof(T), cudaMemcpyDeviceToHost, stream), cudaStreamSynchronize(stream);
    double sum = 0;
    for (int at = 0; at < COUNT; ++at) sum += weight(values[at]) * (at % 13 + 1);
    return sum;
}

// Runs a call on new arrays `a` and `b` of one type and `c` of another. An inexact result gets fewer digits.
template <class T, class U = T, class F> void show(const char *name, F call, int decimals = 4) {
    fill<T>(0), fill<T>(1), fill<U>(2);
    int status = call((T *)arrays[0], (T *)arrays[1], (U *)arrays[2]);
    printf("%s %d %.*f\n", name, status, decimals, checksum<T>(0) + 2 * checksum<T>(1) + 3 * checksum<U>(2));
}

#define CALL(name, ...) show<T>(#name, [&](T *a, T *b, T *c) { return cublas##name(blas, __VA_ARGS__); })
#define RESULT(name, type, ...) show<T>(#name, [&](T *a, T *b, T *) { \
    type result; \
    int status = cublas##name(blas, __VA_ARGS__, &result); \
    return printf("%.3f ", weight(result)), status; })
#define EACH(name, ...) for (auto name : {__VA_ARGS__})
#define OPERATIONS CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C
#define FILLS CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER
#define SIDES CUBLAS_SIDE_LEFT, CUBLAS_SIDE_RIGHT
const auto N = CUBLAS_OP_N;

void *const *pointers(void *first, size_t distance, int slot) {
    static void **all;
    void *members[] = {(char *)first + distance, first};
    if (!all) cudaMalloc(&all, 3 * sizeof members);
    cudaMemcpyAsync(all + 2 * slot, members, sizeof members, cudaMemcpyHostToDevice, stream);
    return all + 2 * slot;
}
#define BATCH(array, slot) (T *const *)pointers(array, 64 * sizeof(T), slot)

#define OF_EVERY_TYPE(P, I, NORM) \
    CALL(P##axpy, 5, &alpha, a, -2, c, 3), CALL(P##scal, 5, &alpha, c, 2), CALL(P##scal, 5, &alpha, c, -1); \
    CALL(P##copy, 5, a, 2, c, -1), CALL(P##swap, 5, a, 1, c, 2), CALL(P##rot, 5, a, 2, c, 1, &real, &beta); \
    RESULT(NORM##nrm2, decltype(real), 7, a, 2), RESULT(NORM##asum, decltype(real), 7, a, 2); \
    RESULT(I##amax, int, 9, a, 1), RESULT(I##amin, int, 9, a, 1), RESULT(I##amax_64, int64_t, 9, a, 1), RESULT(I##amax, int, 0, a, 1); \
    EACH(op, OPERATIONS) { \
        CALL(P##gemv, op, 3, 4, &alpha, a, 5, b, -1, &beta, c, 2), CALL(P##gbmv, op, 5, 4, 2, 1, &alpha, a, 5, b, 1, &beta, c, 1); \
        CALL(P##gemvStridedBatched, op, 3, 4, &alpha, a, 5, 40, b, 1, 0, &beta, c, 1, 9, 2); \
        CALL(P##geam, op, N, 3, 4, &alpha, a, 5, &beta, b, 6, c, 4); \
        EACH(other, OPERATIONS) CALL(P##gemm, op, other, 3, 4, 5, &alpha, a, 6, b, 7, &beta, c, 4); \
        EACH(fill, FILLS) EACH(diagonal, CUBLAS_DIAG_NON_UNIT, CUBLAS_DIAG_UNIT) { \
            CALL(P##trmv, fill, op, diagonal, 4, a, 5, c, 2), CALL(P##trsv, fill, op, diagonal, 4, a, 5, c, -1); \
            CALL(P##tbmv, fill, op, diagonal, 4, 1, a, 3, c, 1), CALL(P##tbsv, fill, op, diagonal, 4, 2, a, 3, c, 1); \
            CALL(P##tpmv, fill, op, diagonal, 4, a, c, 1), CALL(P##tpsv, fill, op, diagonal, 4, a, c, 1); \
            EACH(side, SIDES) CALL(P##trsm, side, fill, op, diagonal, 3, 4, &alpha, a, 5, c, 4), \
                CALL(P##trmm, side, fill, op, diagonal, 3, 4, &alpha, a, 5, b, 3, c, 4); \
        } \
    } \
    EACH(fill, FILLS) { \
        CALL(P##symv, fill, 4, &alpha, a, 5, b, 1, &beta, c, 1), CALL(P##syr, fill, 4, &alpha, a, 2, c, 5); \
        CALL(P##syr2, fill, 4, &alpha, a, 1, b, -1, c, 5); \
        EACH(side, SIDES) CALL(P##symm, side, fill, 3, 4, &alpha, a, 5, b, 3, &beta, c, 4); \
        EACH(op, N, CUBLAS_OP_T) CALL(P##syrk, fill, op, 3, 4, &alpha, a, 5, &beta, c, 4), \
            CALL(P##syr2k, fill, op, 3, 4, &alpha, a, 5, b, 6, &beta, c, 4), CALL(P##syrkx, fill, op, 3, 4, &alpha, a, 5, a, 5, &beta, c, 4); \
    } \
    EACH(side, SIDES) CALL(P##dgmm, side, 3, 4, a, 5, b, 2, c, 4); \
    CALL(P##gemm_64, N, N, 3, 4, 0, &alpha, a, 3, b, 1, &beta, c, 3); \
    CALL(P##gemmStridedBatched, N, N, 3, 4, 5, &alpha, a, 3, 20, b, 5, 0, &beta, c, 3, 30, 3); \
    CALL(P##gemmBatched, N, N, 3, 4, 5, &alpha, BATCH(a, 0), 3, BATCH(b, 1), 5, &beta, BATCH(c, 2), 3, 2); \
    CALL(P##gemvBatched, N, 3, 4, &alpha, BATCH(a, 0), 3, BATCH(b, 1), 1, &beta, BATCH(c, 2), 1, 2); \
    CALL(P##trsmBatched, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_UPPER, N, CUBLAS_DIAG_UNIT, 3, 4, &alpha, BATCH(a, 0), 3, BATCH(c, 2), 3, 2);

#define OF_REAL_TYPE(P, I, type) { \
    using T = type; \
    T alpha = 2, beta = -0.5, real = 0.25; \
    OF_EVERY_TYPE(P, I, P) \
    RESULT(P##dot, T, 6, a, 1, b, -2), CALL(P##ger, 3, 4, &alpha, a, 1, b, 2, c, 5); \
    EACH(flag, -2, -1, 0, 1) { T form[] = {T(flag), 2, 3, 4, 5}; CALL(P##rotm, 4, a, 1, c, 2, form); } \
    EACH(fill, FILLS) CALL(P##sbmv, fill, 5, 2, &alpha, a, 4, b, 1, &beta, c, 1), CALL(P##spmv, fill, 4, &alpha, a, b, 1, &beta, c, 1), \
        CALL(P##spr, fill, 4, &alpha, a, 1, c), CALL(P##spr2, fill, 4, &alpha, a, 1, b, 1, c); }

#define OF_COMPLEX_TYPE(P, I, NORM, MIXED, type) { \
    using T = type; \
    T alpha = number<T>(2, 1), beta = number<T>(-0.5, 2); \
    decltype(T::x) real = 0.25; \
    OF_EVERY_TYPE(P, I, NORM) \
    RESULT(P##dotu, T, 6, a, 1, b, 2), RESULT(P##dotc, T, 6, a, 1, b, 2), CALL(MIXED##scal, 5, &real, c, 1); \
    CALL(MIXED##rot, 5, a, 1, c, 1, &real, &real), CALL(P##gemm3m, N, N, 3, 4, 5, &alpha, a, 6, b, 7, &beta, c, 4); \
    CALL(P##geru, 3, 4, &alpha, a, 1, b, 2, c, 5), CALL(P##gerc, 3, 4, &alpha, a, 1, b, 2, c, 5); \
    EACH(fill, FILLS) { \
        CALL(P##hemv, fill, 4, &alpha, a, 5, b, 1, &beta, c, 1), CALL(P##hbmv, fill, 5, 2, &alpha, a, 4, b, 1, &beta, c, 1); \
        CALL(P##hpmv, fill, 4, &alpha, a, b, 1, &beta, c, 1), CALL(P##her, fill, 4, &real, a, 1, c, 5), CALL(P##hpr, fill, 4, &real, a, 1, c); \
        CALL(P##her2, fill, 4, &alpha, a, 1, b, 1, c, 5), CALL(P##hpr2, fill, 4, &alpha, a, 1, b, 1, c); \
        EACH(side, SIDES) CALL(P##hemm, side, fill, 3, 4, &alpha, a, 5, b, 3, &beta, c, 4); \
        EACH(op, N, CUBLAS_OP_C) CALL(P##herk, fill, op, 3, 4, &real, a, 5, &real, c, 4), \
            CALL(P##her2k, fill, op, 3, 4, &alpha, a, 5, b, 6, &real, c, 4); \
    } }

template <class T, class U, class S> void mixed_product(cudaDataType in, cudaDataType out, cublasComputeType_t compute) {
    S alpha = S(2.0f), beta = S(-1.0f);
    show<T, U>("GemmEx", [&](T *a, T *b, U *c) {
        return cublasGemmEx(blas, CUBLAS_OP_T, N, 8, 4, 16, &alpha, a, in, 16, b, in, 16, &beta, c, out, 8, compute, CUBLAS_GEMM_DEFAULT);
    });
    show<T, U>("GemmStridedBatchedEx", [&](T *a, T *b, U *c) {
        return cublasGemmStridedBatchedEx(blas, CUBLAS_OP_T, N, 8, 4, 16, &alpha, a, in, 16, 128, b, in, 16, 64, &beta, c, out, 8, 32, 2, compute, CUBLAS_GEMM_DEFAULT);
    });
}

void test_blas() {
    OF_REAL_TYPE(S, Is, float) OF_REAL_TYPE(D, Id, double)
    OF_COMPLEX_TYPE(C, Ic, Sc, Cs, cuComplex) OF_COMPLEX_TYPE(Z, Iz, Dz, Zd, cuDoubleComplex)
    mixed_product<__half, __half, __half>(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F);
    mixed_product<__half, float, float>(CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
    mixed_product<__nv_bfloat16, __nv_bfloat16, float>(CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F);
    mixed_product<int8_t, int, int>(CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I);
    mixed_product<float, __half, float>(CUDA_R_32F, CUDA_R_16F, CUBLAS_COMPUTE_32F);

    using T = float;
    const auto F = CUDA_R_32F;
    float alpha = 2, zero = 0;
    CALL(AxpyEx, 5, &alpha, F, a, F, 1, c, F, 1, F), CALL(ScalEx, 5, &alpha, F, c, F, 1, F);
    show<T>("a NaN times a beta of 0", [&](T *a, T *b, T *c) {
        cudaMemsetAsync(c, 0xFF, 36, stream);
        return cublasSgemm(blas, N, N, 3, 3, 3, &alpha, a, 3, b, 3, &zero, c, 3);
    });
    show<T>("SetMatrix", [&](T *, T *, T *c) {
        float values[] = {1, 2, 3, 4, 5, 6};
        return cudaDeviceSynchronize() + cublasSetMatrix(2, 2, 4, values, 3, c, 5) + cublasGetVector(2, 4, c, 5, values, 2) + cublasSetVector(3, 4, values, 1, c + 9, 2) + cudaDeviceSynchronize();
    });

    cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE);
    CALL(Sgemm, N, N, 3, 4, 5, a + 100, a, 3, b, 5, b + 100, c, 3), CALL(Sdot, 6, a, 1, b, 1, c), CALL(DotEx, 6, a, F, 1, b, F, 1, c, F, F);
    show<T>("a captured product, launched twice", [&](T *a, T *b, T *c) {
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        int status = cublasSgemm(blas, N, N, 3, 4, 5, a + 100, a, 3, b, 5, b + 100, c, 3) + cublasSscal(blas, 3, c + 100, a, 1);
        cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&executable, graph);
        return status + cudaGraphLaunch(executable, stream) + cudaGraphLaunch(executable, stream);
    });
    cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_HOST);
}

void test_blas_lt() {
    cublasLtHandle_t handle;
    void *workspace;
    size_t room = 32 << 20;
    cublasLtCreate(&handle), cudaMalloc(&workspace, room);
    EACH(epilogue, 1, 2, 4, 6, 32, 36, 160, 164, 192, 208, 256, 512, 0) show<float>(("LtMatmul " + std::to_string(epilogue)).c_str(), [&](float *a, float *b, float *c) {
        cublasLtMatmulDesc_t product;
        cublasLtMatrixLayout_t layouts[3];
        cublasLtMatmulPreference_t preference;
        cublasLtMatmulHeuristicResult_t choice;
        float alpha = 0.125, beta = epilogue & 64 ? 0 : 0.5, *bias = a + 256, *aux = b + 256;
        int64_t leading = 16, distance = 128;
        int found = 0, rows_first = CUBLASLT_ORDER_ROW, count = 2;
        auto set = [&](auto attribute, auto value) { cublasLtMatmulDescSetAttribute(product, attribute, &value, sizeof value); };
        cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F), set(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T);
        cublasLtMatrixLayoutCreate(layouts, CUDA_R_32F, 8, 4, 8), cublasLtMatrixLayoutCreate(layouts + 1, CUDA_R_32F, 12, 4, 12);
        cublasLtMatrixLayoutCreate(layouts + 2, CUDA_R_32F, 8, 12, epilogue ? 8 : 12);
        if (epilogue) set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
        // The default epilogue gets a bias by mistake.
        if (epilogue & (1 | 4 | 16 | 256 | 512)) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
        if (epilogue & 128) set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, aux), set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, leading);
        // The last product is a batch of matrices that are stored by rows.
        for (auto layout : layouts)
            if (!epilogue) {
                cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_ORDER, &rows_first, 4);
                cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, 4);
                cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &distance, 8);
            }
        cublasLtMatmulPreferenceCreate(&preference);
        cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &room, sizeof room);
        cublasLtMatmulAlgoGetHeuristic(handle, product, layouts[0], layouts[1], layouts[2], layouts[2], preference, 1, &choice, &found);
        if (!found) return -1;
        return (int)cublasLtMatmul(handle, product, &alpha, a, layouts[0], b, layouts[1], &beta, c, layouts[2], c, layouts[2], &choice.algo, workspace, room, stream);
    }, 1);
}

void test_fft() {
    cufftHandle plan;
    auto planned = [&](int status) { return status + cufftSetStream(plan, stream); };
    using C = cufftComplex;
    using Z = cufftDoubleComplex;
    EACH(direction, CUFFT_FORWARD, CUFFT_INVERSE) {
        show<Z>("Z2Z 1d", [&](Z *a, Z *, Z *c) { return planned(cufftPlan1d(&plan, 7, CUFFT_Z2Z, 3)) + cufftExecZ2Z(plan, a, c, direction); });
        show<C>("C2C 3d", [&](C *, C *, C *c) { return planned(cufftPlan3d(&plan, 2, 3, 4, CUFFT_C2C)) + cufftExecC2C(plan, c, c, direction); }, 1);
    }
    show<double, Z>("D2Z 2d", [&](double *a, double *, Z *c) { return planned(cufftPlan2d(&plan, 3, 5, CUFFT_D2Z)) + cufftExecD2Z(plan, a, c); });
    show<float>("R2C in place", [&](float *, float *, float *c) { return planned(cufftPlan2d(&plan, 3, 4, CUFFT_R2C)) + cufftExecR2C(plan, c, (C *)c); }, 1);
    EACH(length, 5, 6) show<double>("there and back", [&](double *a, double *b, double *c) {
        int status = planned(cufftPlan2d(&plan, 3, length, CUFFT_D2Z)) + cufftExecD2Z(plan, a, (Z *)b);
        status += planned(cufftPlan2d(&plan, 3, length, CUFFT_Z2D)) + cufftExecZ2D(plan, (Z *)b, c);
        // An inverse real transform may spoil its input.
        return status + cudaMemsetAsync(b, 0, 512, stream);
    });
    show<Z>("Z2Z strided", [&](Z *a, Z *, Z *c) {
        int extents[] = {3, 4}, in[] = {3, 6}, out[] = {4, 5};
        return planned(cufftPlanMany(&plan, 2, extents, in, 2, 1, out, 1, 25, CUFFT_Z2Z, 2)) + cufftExecZ2Z(plan, a, c, CUFFT_FORWARD);
    });
    printf("an empty transform %d\n", cufftPlan1d(&plan, 0, CUFFT_C2C, 1));
}

void test_random() {
    EACH(kind, CURAND_RNG_PSEUDO_XORWOW, CURAND_RNG_PSEUDO_MRG32K3A, CURAND_RNG_PSEUDO_MTGP32, CURAND_RNG_PSEUDO_PHILOX4_32_10, CURAND_RNG_QUASI_SOBOL32) {
        curandGenerator_t generator;
        curandCreateGenerator(&generator, kind), curandSetStream(generator, stream);
        printf("generator %d, seeded %d\n", kind, curandSetPseudoRandomGeneratorSeed(generator, 7));
        show<float>("uniform", [&](float *, float *, float *c) { return curandGenerateUniform(generator, c, 100); });
        show<int>("bits", [&](int *, int *, int *c) { return curandGenerate(generator, (unsigned *)c, 100); }, 0);
        show<float>("normal", [&](float *, float *, float *c) { return curandGenerateNormal(generator, c, 100, 3, 0.5); }, 1);
        show<double>("uniform doubles", [&](double *, double *, double *c) { return curandGenerateUniformDouble(generator, c, 100); });
        curandDestroyGenerator(generator);
    }
}

void test_sparse() {
    cusparseHandle_t handle;
    int *indices, host[] = {0, 2, 2, 5, /* columns */ 0, 2, 0, 1, 2, /* rows */ 0, 0, 2, 2, 2};
    cudaMalloc(&indices, sizeof host), cudaMemcpy(indices, host, sizeof host, cudaMemcpyHostToDevice), cudaDeviceSynchronize();
    cusparseCreate(&handle), cusparseSetStream(handle, stream);
    const auto I = CUSPARSE_INDEX_32I;
    const auto BASE = CUSPARSE_INDEX_BASE_ZERO;
    const auto F = CUDA_R_32F;
    EACH(format, 0, 1, 2) EACH(op, CUSPARSE_OPERATION_NON_TRANSPOSE, CUSPARSE_OPERATION_TRANSPOSE) EACH(columns, 1, 2) show<float>(columns == 1 ? "SpMV" : "SpMM", [&](float *a, float *b, float *c) {
        cusparseSpMatDescr_t matrix;
        cusparseDnVecDescr_t x, y;
        cusparseDnMatDescr_t in, out;
        float alpha = 2, beta = -1;
        size_t room = 0;
        void *buffer;
        if (format == 0) cusparseCreateCsr(&matrix, 3, 3, 5, indices, indices + 4, a, I, I, BASE, F);
        if (format == 1) cusparseCreateCsc(&matrix, 3, 3, 5, indices, indices + 4, a, I, I, BASE, F);
        if (format == 2) cusparseCreateCoo(&matrix, 3, 3, 5, indices + 9, indices + 4, a, I, BASE, F);
        if (columns == 1) {
            cusparseCreateDnVec(&x, 3, b, F), cusparseCreateDnVec(&y, 3, c, F);
            cusparseSpMV_bufferSize(handle, op, &alpha, matrix, x, &beta, y, F, CUSPARSE_SPMV_ALG_DEFAULT, &room), cudaMalloc(&buffer, room);
            return cusparseSpMV(handle, op, &alpha, matrix, x, &beta, y, F, CUSPARSE_SPMV_ALG_DEFAULT, buffer);
        }
        const auto T = CUSPARSE_OPERATION_TRANSPOSE;
        cusparseCreateDnMat(&in, 2, 3, 4, b, F, CUSPARSE_ORDER_ROW), cusparseCreateDnMat(&out, 3, 2, 4, c, F, CUSPARSE_ORDER_ROW);
        cusparseSpMM_bufferSize(handle, op, T, &alpha, matrix, in, &beta, out, F, CUSPARSE_SPMM_ALG_DEFAULT, &room), cudaMalloc(&buffer, room);
        return cusparseSpMM(handle, op, T, &alpha, matrix, in, &beta, out, F, CUSPARSE_SPMM_ALG_DEFAULT, buffer);
    });
}

void test_nvml() {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW), *device;
    auto call = [&](const char *name, auto... arguments) { return ((int (*)(decltype(arguments)...))dlsym(library, name))(arguments...); };
    char name[96];
    unsigned count;
    size_t memory[3];
    cudaDeviceProp properties;
    cudaGetDeviceProperties(&properties, 0), call("nvmlInit_v2"), call("nvmlDeviceGetCount_v2", &count);
    printf("NVML has %u, and refuses another with %d\n", count, call("nvmlDeviceGetHandleByIndex_v2", count, &device));
    call("nvmlDeviceGetHandleByIndex_v2", 0, &device), call("nvmlDeviceGetName", device, name, sizeof name), call("nvmlDeviceGetMemoryInfo", device, memory);
    printf("it agrees with CUDA: %d %d\n", !strcmp(name, properties.name), memory[0] >= properties.totalGlobalMem && memory[2] > 0);
}

void make_mistakes() {
    float one = 1, *a = (float *)arrays[0], *b = (float *)arrays[1], *c = (float *)arrays[2];
    fill<float>(0), fill<float>(1);
    cublasSaxpy(blas, 4, &one, c, 1, a, 1); // @unwritten
    cublasSetStream(blas, nullptr), cublasSscal(blas, 4, &one, b, 1); // @race
    cudaDeviceSynchronize();
    cublasSgemm(blas, N, N, 4, 4, 4, &one, a, 3, b, 4, &one, b, 4); // @short
    cublasSgemm(blas, N, N, 4, 4, 4, &one, a, 1000, b, 4, &one, b, 4); // @long
    cublasSrotmg(blas, a, a, a, a, a);
}

int main(int count, char **) {
    for (auto &array : arrays) cudaMalloc(&array, COUNT * sizeof(cuDoubleComplex));
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cublasCreate(&blas), cublasSetStream(blas, stream);
    if (count > 1) return make_mistakes(), 0;
    test_blas(), test_blas_lt(), test_fft(), test_random(), test_sparse(), test_nvml();
}
